-- Notes that owners are still there. The arguments are pairs of session and incarnation.
even_when_full()
for index = 1, #ARGV, 2 do
  if call('HGET', SESSION .. ARGV[index], 'incarnation') == ARGV[index + 1] then
    call('ZADD', SESSIONS, 'XX', now(), ARGV[index])
  end
end
return 1
