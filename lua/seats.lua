-- Readers and permits that share a name. Each seat expires by itself; the marker
-- at the lock key lasts as long as the last of them, and seats count only while
-- it is there. One hold record covers them all, and each seat has its own date
-- beside it, so that the record can be cut back when a holder leaves.

local state, values, side = require('state'), require('value'), require('side')
local dates, records = require('dates'), require('records')

local call, sub = redis.call, string.sub
local digits, now, stamp = values.digits, state.now, side.stamp

local seats = {}

local function members(value, expiry)
  local owner = values.ownerOf(value)
  return {
    'o:' .. owner .. ':' .. stamp(expiry) .. ':' .. value,
    'x:' .. stamp(expiry) .. ':' .. owner,
    values.kindOf(value) == 's' and 's:' .. values.slotOf(value) .. ':' .. owner or nil,
  }
end

local function dateMembers(owner, date)
  return {'d:' .. owner .. ':' .. dates.text(date), 'h:' .. stamp(date.wall) .. ':' .. owner}
end

-- Returns nil for the seat of a client that writes no hold records.
local function dateOf(name, owner)
  local member = side.first(name, 'd:' .. owner)
  return member and dates.read(member, LAYOUT.MEMBER_EXPIRY)
end

-- Adds the new members before it removes the old, so that a failure half way never
-- costs a holder its seat.
local function replace(name, life, old, new)
  side.add(name, life, new)
  for i, member in ipairs(old) do
    if member ~= new[i] then
      call('ZREM', name.side, member)
    end
  end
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

-- Removes a seat, and returns its date.
local function remove(name, value, expiry)
  call('ZREM', name.side, unpack(members(value, expiry)))
  local owner = values.ownerOf(value)
  local date = dateOf(name, owner)
  if date then
    call('ZREM', name.side, unpack(dateMembers(owner, date)))
  end
  return date
end

local function indexed(member) return member and tonumber(sub(member, LAYOUT.INDEX_EXPIRY, LAYOUT.INDEX_EXPIRY_END)) end

-- Makes the marker and the record last as long as the last seat, and the side key no longer than it must.
local function fit(name)
  local latest = indexed(side.last(name, 'x:')) or 0
  local life = latest - now() + 1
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
  local record = name.record
  if record and record.who == records.SEATS then
    local wall = indexed(side.last(name, 'h:'))
    record.date = {node = wall and math.min(record.date.node, latest) or 0, wall = wall or 0, length = record.date.length}
    name.record = (wall or record.lost) and record or nil
    records.save(name)
  end
end

-- Turns the record of a lone holder that has been seated into that of the seats.
local function adopt(name)
  side.add(name, 1, dateMembers(name.record.who, name.record.date))
  name.record.who = records.SEATS
end

-- Reports whether the side key still has the seats that the record is for.
function seats.intact(name)
  if name.record.who == records.SEATS then
    return side.first(name, 'h:') ~= nil
  end
  return seats.find(name, name.record.who) ~= nil
end

-- Removes expired seats. One that only the node's clock has ended is lost.
function seats.purge(name)
  local expired = side.between(name, '[x:', '(x:' .. stamp(now()), side.PURGE_LIMIT)
  for _, member in ipairs(expired) do
    local date = remove(name, seats.find(name, sub(member, LAYOUT.INDEX_OWNER)))
    if date and dates.left(date) > 0 then
      records.loseSeats(name, date)
    end
  end
  if expired[1] then
    fit(name)
  end
end

-- Moves every seat's expiry back, after the node's clock was set back by at least that much.
function seats.bringForward(name, by)
  for _, member in ipairs(side.starting(name, 'o:', '-1')) do
    local value, expiry = seats.parse(member)
    replace(name, 1, members(value, expiry), members(value, expiry - by))
  end
  fit(name)
end

-- Seats value, or changes the seat that it has. With a date, the record covers that
-- too, and unless the lease is over the seat's earlier date as well.
function seats.take(name, value, life, date, over)
  local owner = values.ownerOf(value)
  if not name.seated then
    for _, prefix in ipairs({'d:', 'h:', 'o:', 's:', 'x:'}) do
      side.removeStarting(name, prefix) -- Left by a marker that expired.
    end
    if name.value then
      local left = call('PTTL', name.key) + 1
      side.add(name, left, members(name.value, state.clock() + left))
    end
    name.kind = values.kindOf(value)
  end
  if name.record and name.record.who ~= records.SEATS then
    adopt(name)
  end
  replace(name, life, name.mine and members(name.mine, name.expiry) or {}, members(value, now() + life))
  if date then
    local old = dateOf(name, owner)
    replace(name, life, old and dateMembers(owner, old) or {}, dateMembers(owner, over and date or dates.both(date, old)))
    name.record = name.record or {who = records.SEATS}
    name.record.date = dates.both(date, name.record.date)
  end
  name.expiry = now() + life
  fit(name)
end

function seats.leave(name)
  if name.record and name.record.who == values.ownerOf(name.mine) then
    name.record = nil
    records.save(name)
  end
  remove(name, name.mine, name.expiry)
  fit(name)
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
