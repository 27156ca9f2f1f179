-- One owner's hold on one name, whether at the lock key or in a seat.
--
-- A name is a table:
--   key, side  its keys
--   value      what the lock key holds; false if it is free
--   kind       the holders' kind; nil if free or foreign
--   seated     whether the key holds a marker
--   mine       the owner's stored value, if it holds the name
--   expiry     that of its seat

local function findOwner(name, owner)
  name.mine = nil
  if name.seated then
    name.mine, name.expiry = seatOf(name, owner)
  elseif name.kind and ownerOf(name.value) == owner then
    name.mine = name.value
  end
end

local function look(index, owner)
  local name = {key = KEYS[index], side = KEYS[nameCount + index]}
  name.value = try('GET', name.key)
  if type(name.value) == 'table' then
    if not string.find(name.value.err, 'WRONGTYPE', 1, true) then
      error(name.value.err, 0)
    end
    name.value = 'not a string'
  end
  name.kind = name.value and kindOf(name.value) or nil
  name.seated = name.kind and #name.value == 5
  if name.seated then
    purgeSeats(name)
  end
  findOwner(name, owner)
  return name
end

local function lifeLeft(name)
  return name.seated and name.expiry - now() or call('PTTL', name.key)
end

-- Returns the value under which the present holders would admit one more, or nil.
local function admit(name, value, exactSlot)
  if not name.value then
    return value
  elseif not SHARED[name.kind or ''] or name.kind ~= kindOf(value) then
    return nil
  end
  return name.kind == 'r' and value or withFreeSlot(name, value, exactSlot)
end

-- Stores the owner's value, which is admitted or there already, for exactly life.
local function store(name, value, life)
  life = math.max(life, 1)
  if name.mine then
    -- A full server refuses a script's first write, unless it is one like this.
    call('PEXPIRE', name.key, name.seated and math.max(call('PTTL', name.key), life) or life)
  end
  if name.seated or (name.value and not name.mine) then
    seat(name, value, life)
  elseif value ~= name.mine then
    call('SET', name.key, value, 'PX', life)
    name.value, name.kind = value, kindOf(value)
  end
  name.mine = value
end

-- Like store, but never shortens: the holder may be counting on an earlier reply.
local function extend(name, value, life)
  store(name, value, name.mine and math.max(lifeLeft(name), life) or life)
end

local function drop(name)
  if not name.mine then
    return
  elseif name.seated then
    unseat(name, name.mine, name.expiry)
    fitMarker(name)
  else
    call('DEL', name.key)
    name.value, name.kind = false, nil
  end
  name.mine = nil
end

-- Raises the marks of the buckets, given as one string, and returns the highest before.
local function mark(packed, fence)
  local buckets, fences = {}, {}
  for i = 1, #packed / 3 do
    buckets[i], fences[i] = sub(packed, 3 * i - 2, 3 * i), fence
  end
  local marks, _, failure = raise(buckets, fences)
  if failure then
    error(failure, 0)
  end
  local previous = NO_MARK
  for i = 1, #fences do
    if marks[i] > previous then
      previous = marks[i]
    end
  end
  return previous
end

-- The refusal {"held", life, ticket, identity}. Nodes give the same identity only
-- if the same holders are in the way; the ticket is the youngest's, if ours.
local function heldBy(name)
  local life = digits(math.max(call('PTTL', name.key) + 1, 0), 1) -- 0 only for no expiry.
  if not name.kind then
    return {'held', life, '', redis.sha1hex(name.value or '')}
  elseif not name.seated then
    return {'held', life, ticketOf(ownerOf(name.value)), ownerOf(name.value)}
  end
  local youngest = call('ZREVRANGEBYLEX', name.side, '(o:~', '[o:', 'LIMIT', '0', '1')[1] or ''
  local slots = table.concat(starting(name, 's:', '64'))
  return {'held', life, ticketOf(sub(youngest, 3)), redis.sha1hex(name.kind .. slots)}
end
