local was_short, link = unpack(call('HMGET', WORKER .. worker, 'short', 'link'))
if not link then return false end
even_when_full()
call('HSET', WORKER .. worker, 'load', string.format('%.2f', load), 'free', whole(free), 'short', short and '1' or '0')
if short ~= (was_short == '1') then wake(worker, '') end
return 1
