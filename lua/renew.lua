-- The verbs that renew. A confirm extends what the owner holds; a spread also takes what is free,
-- past the queue. On a guarded node both do, and also where eviction or a clock step removed
-- the key: that is the holder's reclaim. A writer that renews as a reader becomes one, for good.

local state, values, crowd = require('state'), require('value'), require('crowd')
local seats, marks = require('seats'), require('marks')

local sub, kindOf = string.sub, values.kindOf

-- Reports whether the name has the owner's seat, or can take it. If others are in the way, the holder is next in line.
local function makeRoom(op, name)
  local mayCreate = op.verb == LAYOUT.SPREAD or state.guarded or name.excused
  if seats.find(name, op.owner) then
    return not name.foreign and (mayCreate or not name.missing)
  end
  local origin = mayCreate and kindOf(op.value) == 's' and values.originOf(op.value)
  if origin then -- A resumed permit must not be counted beside the seat that it was detached with.
    require('release').drop(name, origin)
  end
  -- Only a holder with a live deadline here confirms, so on a guarded node what is in its way is older news.
  local reclaims = state.guarded and op.verb == LAYOUT.CONFIRM
  local joins = name.kind == kindOf(op.value) and values.SHARED[name.kind] and not name.unrecorded and not name.foreign
  if reclaims and name.count > 0 and (name.missing or not joins) then
    require('stale').giveWay(name, op.value)
  end
  if not mayCreate or name.missing or name.lost and not values.SHARED[kindOf(op.value)] then
    return false
  end
  local queue, admitted = require('queue'), reclaims and joins or seats.admits(name, op.value, 0)
  queue.leave(name, op.owner)
  if not admitted then
    queue.join(name, op, 'p', LAYOUT.ENTRY_LIFE, false)
  end
  return admitted
end

-- Returns the value to store. A renewal that comes late undoes neither a downgrade nor a leader's change of its value.
local function newest(value, seat)
  local kind = seat and kindOf(seat)
  local isOlder = kind == 'r' and kindOf(value) ~= 'r'
    or kind == 'e' and sub(seat, LAYOUT.VERSION, LAYOUT.VERSION_END) > sub(value, LAYOUT.VERSION, LAYOUT.VERSION_END)
  return isOlder and seats.valueOf(seat) or value
end

local function renew(op)
  local first = op.names[1]
  local outcome = require('acquire').revoked(op, op.owner)
  for i = 1, outcome and 0 or #op.names do
    local name = op.names[i]
    outcome = outcome or not makeRoom(op, name)
      and (state.guarded and name.unfinished and require('acquire').refusal(name, '0') or {'gone'})
  end
  if outcome then
    return outcome
  end
  local had = seats.find(first, op.owner)
  local value = newest(op.value, had)
  for _, name in ipairs(op.names) do
    -- With the seats, the node has lost who they were. This holder may not have been among them.
    outcome = name.lost and (name.record.lost or name.unrecorded) and {'reclaimed'} or outcome
    seats.extend(name, value, op.owner, op.life, seats.find(name, op.owner))
    name.changed, name.missing, name.lost = name.changed or name.missing, nil, name.record.lost and name.lost
    marks.raise(name.bucket, values.fenceOf(op.value))
  end
  if had and kindOf(had) ~= kindOf(value) and crowd.has(first, 'q') then
    require('queue').pass(first, op.number)
  end
  return outcome or nil
end

return {[LAYOUT.CONFIRM] = renew, [LAYOUT.SPREAD] = renew}
