-- What a node knows of a detached lease beside its seat, from its notes; see notes.lua.

local state, values, dates, seats = require('state'), require('value'), require('dates'), require('seats')
local notes = require('notes')

local sub = string.sub

local detached = {}

local function read(field) return notes.read(redis.call('HMGET', state.key, field)[1]) end

-- Returns nil unless the lease is spent. Then it returns the taker that had it here, or an empty text.
function detached.spentBy(name, owner) return (read(notes.spent(name.key, owner))) end

-- Returns the lease's latest taker, whether that still has it, and the old seat if it was a swap. A reservation
-- only keeps takers from splitting the nodes, so one clock is enough for it.
function detached.taker(name, owner)
  local taker, rest = read(notes.taker(name.key, owner))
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
  return notes.key(sub(digests, (i - 1) * width + 1, i * width))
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
