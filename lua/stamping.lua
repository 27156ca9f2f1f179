-- Returns the stamp of a new seat with that life. It is what seats.lua would write, for the
-- fast paths, which do without that module.

return function(text)
  local now, life, guard = require('now'), text + 0, ARGV[3] + 0
  local length = life < guard and life or guard
  return require('stamp')(now + length, ARGV[2] + length, length, now + life, string.sub(ARGV[#ARGV], -1))
end
