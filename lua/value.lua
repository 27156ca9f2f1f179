-- A holder's value, and numbers as text. A seat begins with its value, so these read seats too.

local format, sub = string.format, string.sub

local values = {SHARED = {r = true, s = true}}

-- Writes a whole number in full. No number may reach a command in any other way: some
-- servers would write 100000000 as 1e+8.
function values.digits(number) return format(-2e9 < number and number < 2e9 and '%d' or '%.0f', number) end

-- Writes a time or a span at a fixed width, in two halves as stamp.lua does.
function values.time(time) return format(LAYOUT.TIME_FORMAT, math.floor(time / 1e8), time % 1e8) end

function values.kindOf(value) return sub(value, LAYOUT.KIND, LAYOUT.KIND) end
function values.ownerOf(value) return sub(value, LAYOUT.OWNER, LAYOUT.OWNER_END) end
function values.fenceOf(value) return sub(value, LAYOUT.FENCE, LAYOUT.FENCE_END) end
function values.weightOf(value) return tonumber(sub(value, LAYOUT.WEIGHT, LAYOUT.WEIGHT_END)) end
function values.sizeOf(value) return tonumber(sub(value, LAYOUT.SIZE, LAYOUT.SIZE_END)) end
function values.originOf(value) return string.match(value, '^f%d+:([%x:]+)', LAYOUT.SALT_END + 2) end
function values.ticketOf(owner) return sub(owner, 1, LAYOUT.TICKET_LEN) end
function values.clientOf(owner) return sub(owner, LAYOUT.CLIENT, LAYOUT.CLIENT_END) end

-- Returns the value that a lock key holds, or nil if that is a marker or another program's.
function values.stored(text)
  local value = sub(text, -1) == '+' and sub(text, 1, -2) or text
  return sub(value, -1) == ';' and string.find(value, LAYOUT.VALUE_PATTERN) and value or nil
end

return values
