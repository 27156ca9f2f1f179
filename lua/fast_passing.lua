-- The fast path for passing a lease on (see batch.lua). It stores what resume.lua would, if the name has only one seat,
-- from this life, and no other taker has come. The operations of a run share their commands.
-- It returns the numbers of those that it leaves.

local state, values, dates, notes = require('state'), require('value'), require('dates'), require('notes')

local KEYS, ARGV, call, sub, ownerOf, kindOf = KEYS, ARGV, redis.call, string.sub, values.ownerOf, values.kindOf
-- What is read for each operation: the name's record, and four notes.
local RECORD, SPENT, TAKER, KEY, OWED, WIDTH = 1, 2, 3, 4, 5, 5

local seatDates, lastLife, lastStamp = {}, nil, nil

local function stampFor(life)
  if life ~= lastLife then
    lastLife, lastStamp = life, dates.stamp(dates.lasting(life))
  end
  return lastStamp
end

-- Returns the date of a name's only seat, if the key agrees with it and its time is neither over nor in doubt.
local function dateOf(record, stored)
  local stamp = record and sub(record, 1, LAYOUT.STAMP_NODE - 1) == stored and sub(record, LAYOUT.STAMP_NODE)
  if stamp and seatDates[stamp] == nil then
    local date = dates.read(stamp)
    seatDates[stamp] = date.flag == state.mark and date.node - date.length <= state.now and state.now <= date.expiry and date
  end
  return stamp and seatDates[stamp]
end

return function(run)
  local verb, stored = run.verb, call('MGET', unpack(KEYS, run.keys + 1, run.keys + run.count))
  local function valueOf(i) return ARGV[run.values + run.places[i]] end
  local function detail(i, place) return ARGV[run.details + (i - 1) * run.detailStep + place - 1] end

  local takes, fields, owners = verb == LAYOUT.RESERVE or verb == LAYOUT.RESUME, {LAYOUT.BOUNDS}, {}
  for i = 1, run.count do
    local key, at, owner = KEYS[run.keys + i], (i - 1) * WIDTH + 1, takes and detail(i, 1) or ownerOf(valueOf(i))
    owner = owner ~= '' and owner or ownerOf(stored[i] or '') -- A caller's key should lead to the holder.
    fields[at + RECORD], fields[at + SPENT], fields[at + TAKER] = key, notes.spent(key, owner), notes.taker(key, owner)
    fields[at + KEY], fields[at + OWED] = notes.key(detail(i, takes and 2 or 1)), notes.owed(values.clientOf(owner))
    owners[i] = owner
  end
  local found, sets, drops, freed, spent = call('HMGET', KEYS[1], unpack(fields)), {}, {}, {}, {}

  local function set(place, text)
    sets[#sets + 1] = fields[place]
    sets[#sets + 1] = text
  end

  -- These two report whether they have done operation i, whose fields follow that place.

  -- The lease has its seat, and at most this release's reservation. Or else its taker has the name, and nobody asks who won.
  local function spend(i, at, life, holds)
    local taker, releaser = notes.read(found[at + TAKER]), detail(i, 3)
    local isClear = holds and (taker or releaser) == releaser or not holds and taker and releaser == ''
    if not isClear or found[at + OWED] or detail(i, 2) ~= '0' then
      return false
    end
    set(at + SPENT, releaser .. stampFor(life))
    drops[#drops + 1] = taker and fields[at + TAKER] or nil
    drops[#drops + 1] = notes.read(found[at + KEY]) == owners[i] and fields[at + KEY] or nil
    drops[#drops + 1] = holds and fields[at + RECORD] or nil
    freed[#freed + 1] = holds and KEYS[run.keys + i] or nil
    spent[#spent + 1] = i
    return true
  end

  local function perform(i, at)
    local record, value, life = found[at + RECORD], valueOf(i), tonumber(ARGV[run.life + (i - 1) * run.lifeStep])
    local date = not found[at + SPENT] and dateOf(record, stored[i])
    local holds = date and ownerOf(record) == owners[i]
    if date and verb == LAYOUT.SPEND then
      return spend(i, at, life, holds)
    elseif not holds or found[at + TAKER] then
      return false
    elseif verb == LAYOUT.KEY then
      if life > 0 and not found[at + KEY] then
        set(at + KEY, owners[i] .. detail(i, 2) .. stampFor(math.max(life, date.expiry - state.now) + state.guard))
      end
      return not found[at + KEY]
    elseif verb == LAYOUT.RESUME then
      if state.guarded or kindOf(value) ~= kindOf(record) then
        return false
      end
      set(at + TAKER, ownerOf(value) .. record)
      freed[#freed + 1] = KEYS[run.keys + i]
      return true
    elseif detail(i, 1) == '' then
      local owner, handle = notes.read(found[at + KEY])
      if owner ~= owners[i] then
        return false
      end
      table.insert(run.replies, {tostring(run.done + i), 'held', '0', '', sub(handle, 1, LAYOUT.STAMP_NODE - 1), '0'})
    end
    if life > 0 then
      set(at + TAKER, ownerOf(value) .. stampFor(life))
    end
    return true
  end

  local seen, taken, left = {}, {false, found[1], false}, nil -- Taken is what fast_acquire.lua calls found.
  for i = 1, run.count do
    local key = KEYS[run.keys + i]
    taken[i + 3] = seen[key] or not perform(i, (i - 1) * WIDTH + 1) -- What was read is old once an operation has had the name.
    seen[key] = true
    if taken[i + 3] then
      left = left or {}
      left[#left + 1] = i
    end
  end

  if sets[1] then
    state.writeIfFull()
    if type(redis.pcall('HSET', KEYS[1], unpack(sets))) ~= 'number' then -- The general path fails only these operations.
      left = {}
      for i = 1, run.count do
        left[i] = i
      end
      return left
    end
  end
  if drops[1] then
    call('HDEL', KEYS[1], unpack(drops))
  end
  if freed[1] then
    call('DEL', unpack(freed))
  end
  for _, i in ipairs(spent) do
    local at = (run.keys + i - 3) * LAYOUT.BUCKET_LEN
    redis.pcall('PUBLISH', require('message')(owners[i], 'spent', sub(ARGV[1], at + 1, at + LAYOUT.BUCKET_LEN)))
  end
  if verb == LAYOUT.RESUME and freed[1] then -- The rest of a swap is a plain acquire.
    local acquire = require('fast_acquire')
    return acquire(run.keys, run.count, false, run.values, run.places, run.life, run.lifeStep, taken, run.replies, run.done)
  end
  return left
end
