-- A date says until when something counts, by two clocks: the node's, and the wall clock
-- of the client that wrote it. Either clock can step, so it is over only when both say so.
-- It is a table of node, wall and length, and also has an expiry by the node's clock
-- and a flag for its user. All times are in ms. As text it is a stamp, of a fixed width.

local state, stamp = require('state'), require('stamp')

local sub, max = string.sub, math.max

local dates = {}

function dates.lasting(length, now, wall)
  now = now or state.now
  return {node = now + length, wall = (wall or state.wall) + length, length = length, expiry = now + length, flag = '-'}
end

-- Reads the stamp that text ends with.
function dates.read(text)
  return {
    node = tonumber(sub(text, LAYOUT.STAMP_NODE, LAYOUT.STAMP_NODE_END)),
    wall = tonumber(sub(text, LAYOUT.STAMP_WALL, LAYOUT.STAMP_WALL_END)),
    length = tonumber(sub(text, LAYOUT.STAMP_LENGTH, LAYOUT.STAMP_LENGTH_END)),
    expiry = tonumber(sub(text, LAYOUT.STAMP_EXPIRY, LAYOUT.STAMP_EXPIRY_END)),
    flag = sub(text, -1),
  }
end

function dates.stamp(date) return stamp(date.node, date.wall, date.length, date.expiry, date.flag) end

-- Makes a date last as long as another too, and returns it. The other may be nil.
function dates.cover(date, other)
  if other then
    date.node, date.wall = max(date.node, other.node), max(date.wall, other.wall)
    date.length, date.expiry = max(date.length, other.length), max(date.expiry, other.expiry)
  end
  return date
end

-- Returns what is left of a date, or 0. A clock that says more than the whole length
-- is wrong, and must not make anybody wait for ever: the date then starts again
-- from now, and is marked as changed, to be stored. For the wall clock that happens once.
function dates.left(date, now)
  now = now or state.now
  local left = date.node - now
  if left <= 0 then
    left = date.wall - state.wall
    if left > date.length then
      date.wall = 0
    end
  end
  if left > date.length then
    date.node, date.changed = now + date.length, true
    return date.length
  end
  return max(left, 0)
end

-- A note is a field of the state hash that holds only a stamp. The sweep deletes it when that is over.
function dates.note(field, life)
  redis.call('HSET', state.key, LAYOUT.NOTE .. field, dates.stamp(dates.lasting(life)))
end

-- Returns what is left of a note, or nil if there is none.
function dates.noted(field)
  local text = redis.call('HMGET', state.key, LAYOUT.NOTE .. field)[1]
  return text and dates.left(dates.read(text)) or nil
end

return dates
