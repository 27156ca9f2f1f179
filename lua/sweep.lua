-- Deleting what dead clients have left, from one page of the state hash. Every name's record and
-- every note ends with a stamp, which says when it is of no more use.
--
-- Clients send a sweep for every few hundred grants, so records go faster than they come. It does
-- nothing while the hash is small and the last page had nothing to delete, unless it is part of a check-in.

local state, must = require('state'), require('must')

local call, sub = redis.call, string.sub
local SMALL_PAGE, LARGE_PAGE = '128', '512'
local SWEEP_FROM = LAYOUT.BUCKET_COUNT + 1024 -- Fields in the state hash.
local SWEEP_EVERY = 200 -- However many clients check in.

-- A name that may have had permits stays a little longer, so that their lapse is noticed; see seats.lua.
local function isOver(field, text)
  local dates = require('dates')
  local margin = (sub(text, -1) == 's' or sub(text, 1, LAYOUT.KIND) == LAYOUT.TAG .. 's') and LAYOUT.SHAKEN_FOR or 0
  if tonumber(sub(text, LAYOUT.STAMP_EXPIRY, LAYOUT.STAMP_EXPIRY_END)) + margin >= state.now then
    return false
  end
  local date = dates.read(text)
  dates.left(date)
  if date.changed then
    call('HSET', state.key, field, sub(text, 1, LAYOUT.STAMP_NODE - 1) .. dates.stamp(date))
  end
  return date.node + margin <= state.now and date.wall + margin <= state.wall
end

-- Deletes a page of the name's crowd, or of the note's board, and reports whether that was all.
local function dropCrowd(field, text)
  if sub(field, 1, 3) == LAYOUT.NOTE .. 'd' then
    return require('board').drop(sub(field, 4))
  end
  local id = sub(text, 1, 1) == '*' and require('fields').read(string.match(text, '[^|]*')).id
  local members = id and state.spend(2) and call('ZRANGEBYLEX', KEYS[2], '(' .. id, '(' .. id .. '~', 'LIMIT', '0', '256')
  if members and members[1] then
    call('ZREM', KEYS[2], unpack(members))
    state.spend(#members / 4)
  end
  return not id or members and #members < 256
end

return function(op)
  local cursor, found, at = string.match(call('HMGET', state.key, LAYOUT.SWEPT)[1] or '0', '(%d+)(%+?) ?(%d*)')
  local large = must('HLEN', state.key) > SWEEP_FROM or found ~= ''
  if not large and (op.verb == LAYOUT.SWEEP or math.abs(state.now - (tonumber(at) or 0)) < SWEEP_EVERY) then
    return
  end
  state.writeIfFull()
  local page = must('HSCAN', state.key, cursor, 'COUNT', large and LARGE_PAGE or SMALL_PAGE)
  local fields, dead = page[2], {}
  for i = 1, #fields, 2 do
    local field, text = fields[i], fields[i + 1]
    local start = #text + LAYOUT.STAMP_NODE >= 0 and sub(field, 1, 2)
    local stamped = start and (sub(start, 1, 1) ~= '~' or start == LAYOUT.NOTE or start == LAYOUT.ESCAPE)
    dead[#dead + 1] = stamped and isOver(field, text) and dropCrowd(field, text) and field or nil
  end
  for from = 1, #dead, 1000 do
    call('HDEL', state.key, unpack(dead, from, math.min(from + 999, #dead)))
  end
  call('HSET', state.key, LAYOUT.SWEPT, page[1] .. (dead[1] and '+' or '') .. ' ' .. require('value').digits(state.now))
end
