-- Readers and permits that share a name. Each seat expires by itself; the marker
-- at the lock key lasts as long as the last of them, and seats count only while
-- it is there.

local PURGE_LIMIT = '32' -- Bounds one operation's work; later ones go on.

local function seatMembers(value, expiry)
  local owner, stamp = ownerOf(value), digits(expiry, 13)
  return {
    'o:' .. owner .. ':' .. stamp .. ':' .. value,
    'x:' .. stamp .. ':' .. owner,
    kindOf(value) == 's' and 's:' .. slotOf(value) .. ':' .. owner or nil,
  }
end

-- Returns a seat's value and expiry.
local function parseSeat(member)
  return sub(member, 72), tonumber(sub(member, 58, 70))
end

local function seatOf(name, owner)
  local member = starting(name, 'o:' .. owner, '1')[1]
  if member then
    return parseSeat(member)
  end
end

local function unseat(name, value, expiry)
  call('ZREM', name.side, unpack(seatMembers(value, expiry)))
end

-- Makes the marker last as long as the last seat, and the side key no longer than it must.
local function fitMarker(name)
  local latest = call('ZREVRANGEBYLEX', name.side, '(x:~', '[x:', 'LIMIT', '0', '1')[1]
  local life = latest and tonumber(sub(latest, 3, 15)) - now() + 1 or 0
  if life > 0 then
    name.value, name.seated = 'rl1:' .. name.kind, true
    call('SET', name.key, name.value, 'PX', life)
  else
    call('DEL', name.key)
    name.value, name.kind, name.seated = false, nil, false
  end
  if not starting(name, 't:', '1')[1] then
    call('PEXPIRE', name.side, math.max(life, ENTRY_LIFE))
  end
end

local function purgeSeats(name)
  local expired = between(name, '[x:', '(x:' .. digits(now(), 13), PURGE_LIMIT)
  for _, member in ipairs(expired) do
    unseat(name, seatOf(name, sub(member, 17)))
  end
end

-- Seats value, or changes the seat that it has. The new members are written
-- first, so that a failure half way never costs a holder its seat.
local function seat(name, value, life)
  if not name.seated then
    for _, prefix in ipairs({'o:', 's:', 'x:'}) do
      removeStarting(name, prefix) -- Left by a marker that expired.
    end
    local left = call('PTTL', name.key) + 1
    add(name, left, seatMembers(name.value, clock() + left))
  end
  local members = seatMembers(value, now() + life)
  add(name, life, members)
  if name.mine then
    for i, old in ipairs(seatMembers(name.mine, name.expiry)) do
      if old ~= members[i] then
        call('ZREM', name.side, old)
      end
    end
  end
  name.expiry = now() + life
  fitMarker(name)
end

-- Counts the taken slots from `from` up to, but not including, `to`.
local function taken(name, from, to)
  if name.seated then
    return call('ZLEXCOUNT', name.side, '[s:' .. digits(from, 5), '(s:' .. digits(to, 5))
  end
  local slot = tonumber(slotOf(name.value))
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
local function withFreeSlot(name, value, exact)
  local wanted, permits = tonumber(slotOf(value)), tonumber(sub(value, 85, 89))
  local slot = lowestFree(name, wanted, exact and wanted + 1 or permits)
  if not slot and not exact then
    slot = lowestFree(name, 0, wanted)
  end
  return slot and withSlot(value, slot)
end
