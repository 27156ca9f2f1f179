-- A name's holders. Each has a seat: its value and a stamp. The stamp's expiry says how long
-- the node keeps the lock, and its date how long the holder may count on that, even if the
-- key vanishes. Its flag is "e" once the lease has ended and only a minimum hold is left; else see stale.lua.
--
-- A lone seat is in the name's record. From the second on all are in the crowd, under "o"
-- by owner and under "x" by expiry, and the record has their totals.
--
-- Totals are right only for the seats that they were stored with, and either key can be replaced by an older copy.
-- So both have a seal: a digest that is made anew with each change.

local state, values, dates, crowd = require('state'), require('value'), require('dates'), require('crowd')

local sub, max, ownerOf = string.sub, math.max, values.ownerOf
local SEAL = '~' -- Under "o" it comes after all seats.

local seats = {}

function seats.valueOf(seat) return sub(seat, 1, LAYOUT.STAMP_NODE - 1) end

-- Adds a seat to the totals, or with a sign of -1 takes it out. The digest is the sum of the
-- permits' random numbers, so two nodes have the same only if they have the same holders.
function seats.tally(name, seat, sign)
  name.count = name.count + sign
  if name.kind == 's' then
    name.used = name.used + sign * tonumber(sub(seat, LAYOUT.WEIGHT, LAYOUT.WEIGHT_END))
    name.digest = (name.digest + sign * tonumber(sub(seat, LAYOUT.SALT, LAYOUT.SALT_END))) % 2 ^ 52
  end
end

function seats.find(name, owner)
  if name.lone or name.count == 0 then
    return name.lone and ownerOf(name.lone) == owner and name.lone or nil
  end
  local seat = name.known[owner]
  if seat == nil and owner <= name.record.newest then
    crowd.flush()
    local start = '(' .. name.record.id .. 'o' .. LAYOUT.TAG .. name.kind .. ':' .. owner
    local member = redis.call('ZRANGEBYLEX', KEYS[2], start, start .. '~')[1]
    seat = member and sub(member, LAYOUT.MEMBER)
  end
  return seat or nil
end

local function enter(name, seat, owner)
  local record = name.record
  name.start = name.start or crowd.start(name, 'x') and crowd.start(name, 'o')
  crowd.add(name.start .. seat)
  crowd.add(record.id .. 'x' .. sub(seat, LAYOUT.STAMP_EXPIRY, LAYOUT.STAMP_EXPIRY_END) .. owner)
  name.known[owner] = seat
  if not record.newest or owner > record.newest then
    record.newest = owner
  end
end

-- Forgets the totals, when no seat is left.
function seats.clear(name)
  name.count, name.used, name.digest, name.kind, name.lone, name.start, name.missing = 0, 0, 0, nil, nil, nil, nil
  name.letters = string.gsub(name.letters, '[ox]', '')
  name.record.newest, name.record.floor, name.record.screened = nil, nil, nil
  name.last, name.covered = dates.lasting(0, name.now), nil
  name.last.expiry = max(tonumber(name.record.needed or '0'), name.now)
  name.dirty, name.moved = true, true
end

-- Reports whether the crowd has the very seats that the record counts.
function seats.areSealed(name)
  local member = crowd.between(name, 'o', SEAL, SEAL .. '~', '1')[1]
  return (member and sub(member, LAYOUT.MEMBER + #SEAL)) == name.record.seal
end

-- Follows a change of the seats, before they are stored.
function seats.seal(name)
  local record, old = name.record, name.record.seal
  record.seal = nil
  if old then
    crowd.remove(record.id .. 'o' .. SEAL .. old)
  end
  if crowd.has(name, 'o') then
    record.seal = sub(redis.sha1hex((old or record.newest) .. values.time(state.wall) .. values.time(state.now)), 1, 16)
    crowd.add(record.id .. 'o' .. SEAL .. record.seal)
  end
end

-- Gives up seats that the crowd has lost, or has from another moment. Nobody knows who
-- they were, so all that they may count on is lost. If it is the record that is old, only the key says how long that is.
function seats.abandon(name)
  if not name.missing then
    dates.cover(name.last, dates.lasting(math.min(redis.call('PTTL', name.key), state.guard), name.now))
  end
  name.record.lost, name.record.gone = dates.stamp(name.last), require('marks').of(name.bucket)
  pcall(crowd.empty, name, 'o') -- A node that cannot write still answers reads.
  pcall(crowd.empty, name, 'x')
  seats.clear(name)
end

local function takeOut(name, seat, owner)
  seats.tally(name, seat, -1)
  if not name.lone then
    crowd.remove(name.record.id .. 'o' .. seat)
    crowd.remove(name.record.id .. 'x' .. sub(seat, LAYOUT.STAMP_EXPIRY, LAYOUT.STAMP_EXPIRY_END) .. owner)
    name.known[owner] = false
  end
  name.lone, name.unrecorded, name.dirty, name.moved = nil, nil, true, true
end

function seats.remove(name, seat, owner)
  takeOut(name, seat, owner)
  name.changed, name.refusal = true, nil
  if values.fenceOf(seat) > (name.record.gone or '') then
    name.record.gone = values.fenceOf(seat)
  end
  if name.count == 0 then
    seats.clear(name)
  end
end

-- Stores a value, which must have been admitted, with that date. Old is the seat that it has, if any.
function seats.put(name, value, owner, date, old)
  local seat = value .. (date.text or dates.stamp(date))
  if old then
    takeOut(name, old, owner)
  end
  name.kind = name.count > 0 and name.kind or values.kindOf(value)
  if name.count == 0 and not crowd.has(name, 'o') then
    name.lone = seat
  else
    if name.lone then
      enter(name, name.lone, ownerOf(name.lone))
      name.record.screened = state.called and state.mark or nil
    end
    name.lone = nil
    enter(name, seat, owner)
  end
  seats.tally(name, seat, 1)
  if date ~= name.covered then
    dates.cover(name.last, date)
    name.covered, name.soonest = date, math.min(name.soonest, date.expiry)
  end
  name.dirty, name.moved, name.refusal, name.unrecorded = true, true, nil, nil
  name.changed = name.changed or not old or seats.valueOf(old) ~= value
  return seat
end

-- Gives a seat to another owner's value, with that date. A key that is missing stays so.
function seats.replace(name, seat, value, date)
  takeOut(name, seat, ownerOf(seat))
  seats.put(name, value, ownerOf(value), date)
end

-- Stores a value for at least life. It never shortens a seat: the holder may be counting on an
-- earlier reply. Wall is the holder's clock, if that is not the caller.
function seats.extend(name, value, owner, life, old, wall)
  local date = name.fresh
  if old or wall or not date or date.expiry ~= name.now + life then
    date = dates.lasting(wall and life or math.min(life, state.guard), name.now, wall)
    date.expiry, date.flag = name.now + life, state.mark
    if old then
      dates.cover(date, dates.read(old))
    elseif not wall then -- The next new seat is likely to have the same.
      date.text, name.fresh = dates.stamp(date), date
    end
  end
  return seats.put(name, value, owner, date, old)
end

-- Leaves a value whose lease is over in a seat, for at most life and no longer than that had. Its
-- date keeps what it had by the client's clock, since a step of the node's shortens the key.
function seats.leaveFor(name, value, life, old, flag)
  local had = dates.read(old)
  local wallLeft = math.min(had.wall - state.wall, had.length, life)
  life = max(math.min(had.expiry - name.now, life), 1)
  local date = dates.lasting(math.min(life, state.guard), name.now)
  if wallLeft > date.length then
    date.wall, date.length = state.wall + wallLeft, wallLeft
  end
  date.expiry, date.flag, name.changed = name.now + life, flag, true
  seats.put(name, value, ownerOf(value), date, old)
end

-- Reports whether the holders that are here leave room for value, and for that much reserved weight.
function seats.admits(name, value, reserved)
  local kind = values.kindOf(value)
  if name.foreign or name.count > 0 and (kind ~= name.kind or not values.SHARED[kind] or name.unrecorded) then
    return false
  end
  return kind ~= 's' or name.used + reserved + values.weightOf(value) <= values.sizeOf(value)
end

-- Notes that permits have left without a release. Their holders may have moved to other nodes
-- while a client was counting, so that client must count them too; see internal/claim/permits.go.
function seats.lapse(name, weight)
  name.record.lapses = tonumber(name.record.lapses or '0') + weight
  name.record.shaken = dates.stamp(dates.lasting(LAYOUT.SHAKEN_FOR, name.now))
end

-- Removes a seat that was not released.
function seats.forfeit(name, seat, owner)
  if name.kind == 's' and sub(seat, -1) ~= 'e' then
    seats.lapse(name, values.weightOf(seat))
  end
  seats.remove(name, seat, owner)
end

-- Removes a seat if its time is over, and reports whether the next one may be over too.
-- While the key is missing, a seat that stays sets name.lost and name.excused.
local function expire(name, seat, forfeit)
  local date, owner = dates.read(seat), ownerOf(seat)
  local due = forfeit or date.expiry < name.now
  local left = not forfeit and (due or name.missing) and dates.left(date, name.now) or 0
  if due and left == 0 and name.lone and not name.missing then -- Somebody may have extended its key.
    left = max(redis.call('PTTL', name.key), 0)
  end
  if due and left == 0 then
    seats.forfeit(name, seat, owner)
    return true
  elseif name.missing then
    name.lost = left > 0 and left or math.min(dates.left(name.last, name.now), date.expiry - name.now + 1)
    name.excused = state.evicts or left > 0 and (date.node <= name.now or date.wall == 0)
  elseif due then
    date.expiry = name.now + left -- Only the node's clock says that it is over.
  end
  if date.changed or due and not name.missing then
    seats.put(name, seats.valueOf(seat), owner, date, seat)
  end
  name.soonest = math.min(name.soonest, date.expiry)
  return due and not name.missing
end

-- Removes the seats whose time is over, as far as the budget goes. If more may be
-- left, it sets name.unfinished. It reports false if the crowd has lost the seats.
function seats.purge(name)
  -- Without their key, all seats go as soon as no holder can count on any.
  local forfeit = name.missing and (state.believed or dates.left(name.last, name.now) == 0)
  name.dirty = name.dirty or name.last.changed
  if name.lone then
    expire(name, name.lone, forfeit)
    return true
  end
  local limit = '1'
  while name.count > 0 do
    local page = crowd.between(name, 'x', '', '~', limit)
    for i, member in ipairs(page) do
      local expiry = tonumber(sub(member, LAYOUT.MEMBER, LAYOUT.INDEX_OWNER - 1))
      if not name.missing and expiry >= name.now then
        name.soonest = math.min(name.soonest, expiry)
        return true
      elseif not state.spend(2) and i > 2 then
        name.unfinished, name.soonest = true, name.now
        name.lost, name.excused = name.missing and 1 or nil, name.missing and state.evicts
        return true
      end
      local seat = seats.find(name, sub(member, LAYOUT.INDEX_OWNER))
      if not seat then -- A sweep has begun to delete the name.
        crowd.remove(member)
      elseif not expire(name, seat, forfeit) then
        return true
      end
    end
    if not page[1] then
      return false
    end
    limit = '32'
  end
  return true
end

return seats
