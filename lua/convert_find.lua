-- For converting a node: picks the locks of a format out of a page of SCAN, without reading large values.
--
-- KEYS   string keys
-- ARGV   the format's tag
-- Reply: those that hold one of its values or markers

local ours = {}
for _, key in ipairs(KEYS) do
  local start = redis.pcall('GETRANGE', key, '0', '3')
  if start == ARGV[1] then
    ours[#ours + 1] = key
  elseif type(start) == 'table' and not string.find(start.err, 'WRONGTYPE', 1, true) then
    return start
  end
end
return ours
