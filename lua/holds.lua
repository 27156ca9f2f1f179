-- One owner's hold on one name, whether at the lock key or in a seat.
--
-- A name is a table:
--   key, side  its keys
--   value      what the lock key holds; false if it is free
--   kind       the holders' kind; nil if free or foreign
--   seated     whether the key holds a marker
--   mine       the owner's stored value, if it holds the name
--   expiry     that of its seat

local state, values, side = require('state'), require('value'), require('side')

local call, sub = redis.call, string.sub
local digits, kindOf, ownerOf, ticketOf = values.digits, values.kindOf, values.ownerOf, values.ticketOf

local holds = {}

function holds.findOwner(name, owner)
  name.mine = nil
  if name.seated then
    name.mine, name.expiry = require('seats').find(name, owner)
  elseif name.kind and ownerOf(name.value) == owner then
    name.mine = name.value
  end
end

-- Reads the name whose lock key is KEYS[index].
function holds.look(index, owner)
  local name = {key = KEYS[index], side = KEYS[state.nameCount + index]}
  name.value = redis.pcall('GET', name.key)
  if type(name.value) == 'table' then
    if not string.find(name.value.err, 'WRONGTYPE', 1, true) then
      error(name.value.err, 0)
    end
    name.value = 'not a string'
  end
  name.kind = name.value and kindOf(name.value) or nil
  name.seated = name.kind and #name.value == LAYOUT.MARKER_LEN
  if name.seated then
    require('seats').purge(name)
  end
  holds.findOwner(name, owner)
  return name
end

function holds.lifeLeft(name)
  return name.seated and name.expiry - side.now() or call('PTTL', name.key)
end

-- Returns the value under which the present holders would admit one more, or nil.
function holds.admit(name, value, exactSlot)
  if not name.value then
    return value
  elseif not values.SHARED[name.kind or ''] or name.kind ~= kindOf(value) then
    return nil
  end
  return name.kind == 'r' and value or require('seats').withFreeSlot(name, value, exactSlot)
end

-- Stores the owner's value, which is admitted or there already, for exactly life.
function holds.store(name, value, life)
  life = math.max(life, 1)
  if name.mine then
    -- A full server refuses a script's first write, unless it is one like this.
    call('PEXPIRE', name.key, digits(name.seated and math.max(call('PTTL', name.key), life) or life))
  end
  if name.seated or (name.value and not name.mine) then
    require('seats').take(name, value, life)
  elseif value ~= name.mine then
    call('SET', name.key, value, 'PX', digits(life))
    name.value, name.kind = value, kindOf(value)
  end
  name.mine = value
end

-- Like store, but never shortens: the holder may be counting on an earlier reply.
function holds.extend(name, value, life)
  holds.store(name, value, name.mine and math.max(holds.lifeLeft(name), life) or life)
end

function holds.drop(name)
  if not name.mine then
    return
  elseif name.seated then
    require('seats').leave(name)
  else
    call('DEL', name.key)
    name.value, name.kind = false, nil
  end
  name.mine = nil
end

-- Raises the marks of the buckets, given as one string, and returns the highest before.
function holds.mark(packed, fence)
  local width, buckets, fences = LAYOUT.BUCKET_DIGITS, {}, {}
  for i = 1, #packed / width do
    buckets[i], fences[i] = sub(packed, width * (i - 1) + 1, width * i), fence
  end
  local marks, failure = state.raise(buckets, fences)
  if failure then
    error(failure, 0)
  end
  local previous = state.NO_MARK
  for i = 1, #fences do
    if marks[i] > previous then
      previous = marks[i]
    end
  end
  return previous
end

-- The refusal {"held", life, ticket, identity}. Nodes give the same identity only
-- if the same holders are in the way; the ticket is the youngest's, if ours.
function holds.refusal(name)
  local life = digits(math.max(call('PTTL', name.key) + 1, 0)) -- 0 only for no expiry.
  if not name.kind then
    return {'held', life, '', redis.sha1hex(name.value or '')}
  elseif not name.seated then
    return {'held', life, ticketOf(ownerOf(name.value)), ownerOf(name.value)}
  end
  local youngest = side.last(name, 'o:') or ''
  local slots = table.concat(side.starting(name, 's:', '64'))
  return {'held', life, ticketOf(sub(youngest, LAYOUT.MEMBER_OWNER)), redis.sha1hex(name.kind .. slots)}
end

return holds
