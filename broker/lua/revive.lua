-- Puts back holds that may have lapsed while their process was out of contact.
even_when_full()
for _, token in ipairs(ARGV) do hold(token) end
return 1
