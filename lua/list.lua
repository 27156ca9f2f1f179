-- Picks this library's locks out of a page of SCAN, without reading large values.
--
-- KEYS   string keys
-- Reply: those that hold one of our values or markers

local ours = {}
for _, key in ipairs(KEYS) do
  if redis.pcall('GETRANGE', key, '0', '3') == 'rl1:' then
    ours[#ours + 1] = key
  end
end
return ours
