local found = {}
for _, id in ipairs(ids) do
  if call('HEXISTS', PATCH .. id, 'unapplied') == 1 then found[#found + 1] = id end
end
return found
