-- uses: tasks
-- For each id: the result so far, the state and what was launched, or nil if there is no such task.
local found = {}
for index, id in ipairs(ARGV) do
  local stored = call('HMGET', TASK .. id, 'state', 'about')
  found[index] = stored[1] and {result_of(decode(stored[1])), stored[1], stored[2]}
end
return found
