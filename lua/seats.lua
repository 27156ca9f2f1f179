-- Readers and permits that share a name. Each seat expires by itself; the marker
-- at the lock key lasts as long as the last of them, and seats count only while
-- it is there.

local state, values, side = require('state'), require('value'), require('side')

local call, sub = redis.call, string.sub
local digits, now, stamp = values.digits, side.now, side.stamp

local seats = {}

local function members(value, expiry)
  local owner = values.ownerOf(value)
  return {
    'o:' .. owner .. ':' .. stamp(expiry) .. ':' .. value,
    'x:' .. stamp(expiry) .. ':' .. owner,
    values.kindOf(value) == 's' and 's:' .. values.slotOf(value) .. ':' .. owner or nil,
  }
end

-- Returns a seat's value and expiry.
function seats.parse(member)
  return sub(member, LAYOUT.MEMBER_REST), side.expiryOf(member)
end

function seats.find(name, owner)
  local member = side.first(name, 'o:' .. owner)
  if member then
    return seats.parse(member)
  end
end

local function remove(name, value, expiry)
  call('ZREM', name.side, unpack(members(value, expiry)))
end

-- Makes the marker last as long as the last seat, and the side key no longer than it must.
local function fitMarker(name)
  local latest = side.last(name, 'x:')
  local life = latest and tonumber(sub(latest, LAYOUT.INDEX_EXPIRY, LAYOUT.INDEX_EXPIRY_END)) - now() + 1 or 0
  if life > 0 then
    name.value, name.seated = 'rl1:' .. name.kind, true
    call('SET', name.key, name.value, 'PX', digits(life))
  else
    call('DEL', name.key)
    name.value, name.kind, name.seated = false, nil, false
  end
  if not side.first(name, 't:') then
    call('PEXPIRE', name.side, digits(math.max(life, side.ENTRY_LIFE)))
  end
end

function seats.purge(name)
  for _, member in ipairs(side.between(name, '[x:', '(x:' .. stamp(now()), side.PURGE_LIMIT)) do
    remove(name, seats.find(name, sub(member, LAYOUT.INDEX_OWNER)))
  end
end

-- Seats value, or changes the seat that it has. The new members are written
-- first, so that a failure half way never costs a holder its seat.
function seats.take(name, value, life)
  if not name.seated then
    for _, prefix in ipairs({'o:', 's:', 'x:'}) do
      side.removeStarting(name, prefix) -- Left by a marker that expired.
    end
    local left = call('PTTL', name.key) + 1
    side.add(name, left, members(name.value, state.clock() + left))
  end
  local new = members(value, now() + life)
  side.add(name, life, new)
  if name.mine then
    for i, old in ipairs(members(name.mine, name.expiry)) do
      if old ~= new[i] then
        call('ZREM', name.side, old)
      end
    end
  end
  name.expiry = now() + life
  fitMarker(name)
end

function seats.leave(name)
  remove(name, name.mine, name.expiry)
  fitMarker(name)
end

-- Counts the taken slots from `from` up to, but not including, `to`.
local function taken(name, from, to)
  if name.seated then
    return call('ZLEXCOUNT', name.side, '[s:' .. digits(from, LAYOUT.SLOT_DIGITS), '(s:' .. digits(to, LAYOUT.SLOT_DIGITS))
  end
  local slot = tonumber(values.slotOf(name.value))
  return from <= slot and slot < to and 1 or 0
end

-- Finds the lowest free slot in that range, by bisection.
local function lowestFree(name, from, to)
  if from < to and taken(name, from, from + 1) == 0 then
    return from
  elseif taken(name, from, to) >= to - from then
    return nil
  end
  while to - from > 1 do
    local middle = math.floor((from + to) / 2)
    if taken(name, from, middle) < middle - from then
      to = middle
    else
      from = middle
    end
  end
  return from
end

-- Returns value with the first free slot at or after its own, going round, so
-- that nodes in the same state choose the same. If exact, only its own will do.
function seats.withFreeSlot(name, value, exact)
  local wanted, permits = tonumber(values.slotOf(value)), tonumber(values.permitsOf(value))
  local slot = lowestFree(name, wanted, exact and wanted + 1 or permits)
  if not slot and not exact then
    slot = lowestFree(name, 0, wanted)
  end
  return slot and values.withSlot(value, slot)
end

return seats
