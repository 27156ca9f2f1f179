-- The verbs that pass a lease on. A taker first gets the detached lease on a majority, by a swap or a reservation,
-- which only one can do. Then it spends the lease, or else puts everything back. Each verb touches only the seats of the
-- detached owner and of its own, so a request that comes late or twice cannot hit a later holder.

local state, values, dates, seats = require('state'), require('value'), require('dates'), require('seats')
local acquire, release, detached, notes = require('acquire'), require('release'), require('detached'), require('notes')

local function note(field, text) redis.call('HSET', state.key, field, text) end
local function forget(field) redis.call('HDEL', state.key, field) end

-- Swaps the detached owner, which is the detail, for op's value. That is a release and a grant in one step, so
-- the seat is new and has only op's life.
local function resume(op)
  local first, owner = op.names[1], op.details[1]
  if state.guarded then
    return {'guarded'}
  elseif seats.find(first, op.owner) then
    local _, refusal = acquire.obstacle(op)
    return acquire.revoked(op, op.owner) or refusal or acquire.grant(op)
  end
  local seat, refusal = detached.seatFor(op, owner)
  if not seat or values.kindOf(seat) ~= values.kindOf(op.value) then
    return refusal or {'gone'}
  end
  for i, name in ipairs(op.names) do
    if name.lost then
      return acquire.refusal(name, values.digits(i - 1))
    end
  end
  -- Old data can bring back a permit whose place others have taken.
  if first.kind == 's' and not seats.admits(first, op.value, -values.weightOf(seat)) and not first.lone then
    return acquire.refusal(first, '0')
  end
  note(notes.taker(first.key, owner), op.owner .. seat)
  for _, name in ipairs(op.names) do
    seats.remove(name, seats.find(name, owner), owner)
  end
  local reply = acquire.grant(op)
  for _, name in ipairs(op.names) do
    release.wakeFirst(name)
  end
  return reply
end

-- Keeps other takers from a detached lease for op.life, or with no life only looks. The details are its owner, or
-- else nothing and a key's digests. For a key the reply has the handle, and the ticket of a taker that is in the way.
local function reserve(op)
  local first, owner = op.names[1], op.details[1]
  local reply, refusal
  if owner == '' then
    local handle
    owner, handle = detached.underKey(detached.keyField(op, op.details[2], 1))
    if not owner or not detached.inPlace(first, owner) then
      return {'gone'}
    end
    local taker, has = detached.taker(first, owner)
    refusal = has and taker ~= op.owner
    reply = {'held', '0', refusal and values.ticketOf(taker) or '', handle, '0'}
  else
    refusal = select(2, detached.seatFor(op, owner))
  end
  if not refusal and op.life > 0 then
    note(notes.taker(first.key, owner), op.owner .. dates.stamp(dates.lasting(op.life)))
  end
  return reply or refusal
end

-- Undoes a swap or a reservation. A lease that has been revoked or spent meanwhile is not brought back.
local function restore(op)
  local first, owner = op.names[1], op.details[1]
  local taker, _, old = detached.taker(first, owner)
  if taker == op.owner then
    forget(notes.taker(first.key, owner))
  end
  if taker ~= op.owner or not old or acquire.revoked(op, owner) or acquire.revoked(op, op.owner) then
    op.number = nil
    release[LAYOUT.RELEASE](op)
    return
  end
  for _, name in ipairs(op.names) do
    local seat = seats.find(name, op.owner)
    if seat then
      release.drop(name, owner) -- A late request of its first holder may have written it again.
      seats.replace(name, seat, seats.valueOf(old), dates.read(old))
    end
  end
end

-- Ends the detached lease that has op's value, and notes that for op.life, since a late request could write it
-- again. The details are its key's digests, if any; the ms left of a minimum hold; and a release that wants
-- to know whether it is the one that has freed the lease, if any.
local function spend(op)
  local first, digests, hold, releaser = op.names[1], op.details[1], tonumber(op.details[2]), op.details[3]
  local by, taker, has = detached.spentBy(first, op.owner), detached.taker(first, op.owner)
  local had = taker or seats.find(first, op.owner)
  if not by then
    local claimant = (has or releaser == '') and taker or releaser
    by = detached.seatFor({owner = claimant, names = op.names}, op.owner) and claimant or ''
    if not had then -- Its acquire may still come, and would take the name for its TTL.
      require('revoke')({names = op.names, life = state.guard, details = {op.owner}})
    end
  end
  note(notes.spent(first.key, op.owner), by .. dates.stamp(dates.lasting(op.life)))
  forget(notes.taker(first.key, op.owner))
  for i = 1, digests ~= '' and #op.names or 0 do
    local field = detached.keyField(op, digests, i)
    if detached.underKey(field) == op.owner then
      forget(field)
    end
  end
  -- Waiters are woken, and get no fence from here: a releaser need not be on the roll, so a roll call may not cover its clock.
  op.life, op.number = hold, nil
  release[hold > 0 and LAYOUT.HOLD or LAYOUT.RELEASE](op)
  require('owed').settle(first, op.owner, had)
  return releaser ~= '' and by ~= releaser and {'gone'} or nil
end

-- Has a key lead to op's detached lease for op.life, or with no life only checks that no other lease has
-- that key. The details are the key's digests and the handle.
local function key(op)
  local first, digests = op.names[1], op.details[1]
  local other = detached.underKey(detached.keyField(op, digests, 1))
  if other and other ~= op.owner and (detached.inPlace(first, other) or op.owner) ~= op.owner then
    return {'held', '0', values.ticketOf(other), other, '0'}
  elseif op.life == 0 or detached.spentBy(first, op.owner) then -- A taker that has heard from another node was quicker.
    return nil
  end
  local seat = seats.find(first, op.owner)
  local life = math.max(op.life, seat and dates.read(seat).expiry - first.now or 0) + state.guard
  local text = op.owner .. op.details[2] .. dates.stamp(dates.lasting(life))
  for i = 1, #op.names do
    note(detached.keyField(op, digests, i), text)
  end
  return (first.missing or not detached.inPlace(first, op.owner)) and {'gone'} or nil
end

return {
  [LAYOUT.RESUME] = resume, [LAYOUT.RESERVE] = reserve, [LAYOUT.RESTORE] = restore, [LAYOUT.SPEND] = spend, [LAYOUT.KEY] = key,
}
