-- What a node knows of a detached lease beside its seat. A handle names the lease's owner, and these notes are about it:
--   "s" its taker: a resume that has swapped it, and then the old seat; or a release that has reserved it
--   "u" it is spent; the text is the taker that had it here, if one did
--   "k" a key's digest leads to it; the text is its owner and its handle
-- A lock on several names has the first two under its first name.

local state, values, dates, seats = require('state'), require('value'), require('dates'), require('seats')

local sub = string.sub
local OWNER_LEN = LAYOUT.OWNER_END - LAYOUT.OWNER + 1

local detached = {}

-- Returns the owner that a note begins with, and the rest. That ends with the note's stamp.
local function read(field)
  local text = redis.call('HMGET', state.key, LAYOUT.NOTE .. field)[1]
  if text then
    local cut = math.min(OWNER_LEN, #text + LAYOUT.STAMP_NODE)
    return sub(text, 1, cut), sub(text, cut + 1)
  end
end

function detached.about(letter, name, owner) return letter .. owner .. name.key end

function detached.note(field, text) redis.call('HSET', state.key, LAYOUT.NOTE .. field, text) end

function detached.forget(field) redis.call('HDEL', state.key, LAYOUT.NOTE .. field) end

-- Returns nil unless the lease is spent. Then it returns the taker that had it here, or an empty text.
function detached.spentBy(name, owner) return (read(detached.about('u', name, owner))) end

-- Returns the lease's latest taker, whether that still has it, and the old seat if it was a swap. A reservation
-- only keeps takers from splitting the nodes, so one clock is enough for it.
function detached.taker(name, owner)
  local taker, rest = read(detached.about('s', name, owner))
  if taker and values.stored(seats.valueOf(rest)) then
    return taker, seats.find(name, taker) ~= nil, rest
  end
  local date = taker and dates.read(rest)
  return taker, date and date.node > state.now and date.node <= state.now + date.length
end

-- Returns the seat of a lease that op may take, or else nil and the reply.
function detached.seatFor(op, owner)
  local first, seat = op.names[1], nil
  local taker, has = detached.taker(first, owner)
  if detached.spentBy(first, owner) then
    return nil, {'held', '0', '', 'spent', '0'}
  elseif has and taker ~= op.owner then
    return nil, {'held', '0', values.ticketOf(taker), 'taken:' .. taker, '0'}
  end
  for _, name in ipairs(op.names) do
    seat = not name.missing and seats.find(name, owner)
    if not seat or sub(seat, -1) == 'e' then
      return nil, {'gone'}
    end
  end
  if require('acquire').revoked(op, owner) then
    return nil, {'gone'}
  end
  return seat
end

-- Returns the note of a key for the i-th name. The digests are those for all the names, in one text.
function detached.keyField(op, digests, i)
  local width = #digests / #op.names
  return 'k' .. sub(digests, (i - 1) * width + 1, i * width)
end

-- Returns the owner and the handle in a key's note, if there is one.
function detached.underKey(field)
  local owner, rest = read(field)
  return owner, owner and seats.valueOf(rest)
end

-- Returns the owner that has the lease's place, which is its own or that of a resume that may yet fail.
function detached.inPlace(name, owner)
  local taker, has, old = detached.taker(name, owner)
  return seats.find(name, owner) and owner or has and old and taker
end

return detached
