-- The verbs that acquire, renew and release. An operation covers all its names or none.
--
-- Replies: nothing for plain success, or
--   {"granted", previous mark, fence, slot}   when the stored value may differ from the one sent
--   {"held", life, ticket, identity}          see holds.refusal
--   {"guarded"}  {"gone"}  {"revoked"}

local state, values, side = require('state'), require('value'), require('side')
local holds, queue = require('holds'), require('queue')

local kindOf, ownerOf, ticketOf, slotOf = values.kindOf, values.ownerOf, values.ticketOf, values.slotOf

local function revoked(op)
  for _, name in ipairs(op.names) do
    if side.tombstone(name, op.owner) then
      return {'revoked'}
    end
  end
end

-- Returns the first name that op cannot have, and why; or nil and the value to store.
local function obstacle(op)
  local value = op.value
  for i, name in ipairs(op.names) do
    value = name.mine or holds.admit(name, value)
    if not value then
      return i, holds.refusal(name)
    end
    local waiter = not name.mine and queue.ahead(name, value)
    if waiter then
      return i, {'held', '0', ticketOf(waiter.owner), waiter.owner}
    end
  end
  return nil, value
end

-- Queues on the names up to the one in the way. Heading the line of a later
-- name would block a holder of this one that goes on to nest it.
local function lineUp(op, blocked)
  local takes = op.verb == LAYOUT.TAKE or op.verb == LAYOUT.QUEUE_TAKE
  for i, name in ipairs(op.names) do
    if i <= (blocked or #op.names) then
      queue.join(name, op, takes and 'take' or 'wait')
    elseif queue.leave(name, ticketOf(op.owner)) then
      queue.pass(name)
    end
  end
end

local function grant(op, value)
  for _, name in ipairs(op.names) do
    holds.extend(name, value, op.life)
  end
  local previous = holds.mark(op.buckets, values.fenceOf(value))
  for _, name in ipairs(op.names) do
    if queue.leave(name, op.owner) and values.SHARED[name.kind] then
      queue.pass(name)
    end
  end
  return {'granted', previous, values.fenceOf(value), kindOf(value) == 's' and slotOf(value) or nil}
end

-- A key that the owner has already counts as granted. Unless it only tries, an
-- acquire that is refused queues.
local function acquire(op)
  local refusal = revoked(op)
  if refusal then
    return refusal
  end
  local blocked, outcome = obstacle(op)
  if not blocked and not state.guarded then
    return grant(op, outcome)
  end
  if op.verb ~= LAYOUT.TRY then
    lineUp(op, blocked)
  end
  return state.guarded and {'guarded'} or outcome
end

local function onlyQueue(op)
  lineUp(op, (obstacle(op)))
end

-- A confirm extends what the owner holds; a spread also takes what is free, past
-- the queue. On a guarded node both do: that is the holder's reclaim.
local function renew(op)
  local refusal = revoked(op)
  if refusal then
    return refusal
  end
  local mayCreate = op.verb == LAYOUT.SPREAD or state.guarded
  for _, name in ipairs(op.names) do
    if name.mine and name.kind == 's' and slotOf(name.mine) ~= slotOf(op.value) then
      holds.drop(name) -- This node had offered another slot than the majority.
    end
    if mayCreate then
      queue.leave(name, op.owner)
    end
    if not name.mine and not (mayCreate and holds.admit(name, op.value, true)) then
      return {'gone'}
    end
  end
  for _, name in ipairs(op.names) do
    holds.extend(name, op.value, op.life)
  end
  holds.mark(op.buckets, values.fenceOf(op.value))
end

-- A release passes the names on. A give-back does so only to an older ticket, or
-- waiters that split the nodes would hand their shares round for ever.
local function release(op)
  for _, name in ipairs(op.names) do
    holds.drop(name)
  end
  for _, name in ipairs(op.names) do
    -- The release stands even if nothing can be passed on: waiters also poll.
    pcall(function()
      queue.leave(name, op.owner)
      queue.pass(name, op.fence, op.verb == LAYOUT.GIVE_BACK and ticketOf(op.owner) or nil)
    end)
  end
end

-- Releases under a minimum hold: the key stays for the life given. It never
-- lengthens it, since it may arrive long after it was sent.
local function hold(op)
  for _, name in ipairs(op.names) do
    if side.tombstone(name, op.owner) then
      holds.drop(name)
    elseif name.mine then
      holds.store(name, name.mine, math.min(holds.lifeLeft(name), op.life))
    end
    queue.leave(name, op.owner)
  end
end

-- Swaps a detached value, the subject, for op's. The moment is that of the detaching,
-- or 0 not to check it: a node that has been restored since may have brought back
-- a value that was spent.
local function resume(op)
  if state.guarded then
    return {'guarded'}
  elseif op.moment > 0 and tonumber(string.match(state.record, '^1 (%d+)')) > op.moment then
    return {'held', '0', '', 'restored'}
  end
  local detached = ownerOf(op.subject)
  for _, name in ipairs(op.names) do
    if not name.mine then
      holds.findOwner(name, detached)
    end
    if not name.mine or side.tombstone(name, detached) then
      return holds.refusal(name)
    end
  end
  return revoked(op) or grant(op, op.value)
end

-- Undoes a resume that failed, and its lengthening of the key. A revoked value is
-- not brought back.
local function restore(op)
  for _, name in ipairs(op.names) do
    if side.tombstone(name, ownerOf(op.subject)) or side.tombstone(name, op.owner) then
      holds.drop(name)
    elseif name.mine then
      holds.store(name, op.subject, math.min(holds.lifeLeft(name), op.life))
    end
  end
end

return {
  [LAYOUT.TRY] = acquire,
  [LAYOUT.WAIT] = acquire,
  [LAYOUT.TAKE] = acquire,
  [LAYOUT.QUEUE_WAIT] = onlyQueue,
  [LAYOUT.QUEUE_TAKE] = onlyQueue,
  [LAYOUT.CONFIRM] = renew,
  [LAYOUT.SPREAD] = renew,
  [LAYOUT.RELEASE] = release,
  [LAYOUT.GIVE_BACK] = release,
  [LAYOUT.HOLD] = hold,
  [LAYOUT.RESUME] = resume,
  [LAYOUT.RESTORE] = restore,
}
