-- The verbs that acquire, renew and release. An operation covers all its names or none.
--
-- Replies: nothing for plain success, or
--   {"granted", previous mark, fence, slot}   when the stored value may differ from the one sent
--   {"held", life, ticket, identity}          see holds.refusal
--   {"reclaimed"}                             a yes that may only extend a live deadline
--   {"guarded"}  {"gone"}  {"revoked"}

local state, values, side = require('state'), require('value'), require('side')
local holds, queue = require('holds'), require('queue')
local dates, records = require('dates'), require('records')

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
    if not value or name.lost and name.record.who ~= op.owner then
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
      queue.join(name, op, takes and 'hand' or 'wait')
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
-- the queue. On a guarded node both do, and also where the owner's key was lost
-- through no person's wish: that is the holder's reclaim.
local function renew(op)
  local refusal = revoked(op)
  if refusal then
    return refusal
  end
  local outcome
  for _, name in ipairs(op.names) do
    if name.lost and name.record.who ~= op.owner then
      if name.record.who ~= records.SEATS or not values.SHARED[kindOf(op.value)] then
        return {'gone'}
      end
      outcome = {'reclaimed'} -- The record cannot tell whether this holder was among them.
    end
    local mayCreate = op.verb == LAYOUT.SPREAD or state.guarded or name.excused
    if name.mine and name.kind == 's' and slotOf(name.mine) ~= slotOf(op.value) then
      holds.drop(name, op.owner) -- This node had offered another slot than the majority.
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
  return outcome
end

-- A release passes the names on. A give-back does so only to an older ticket, or
-- waiters that split the nodes would hand their shares round for ever.
local function release(op)
  local outcome
  for _, name in ipairs(op.names) do
    outcome = not holds.drop(name, op.owner) and {'gone'} or outcome
  end
  for _, name in ipairs(op.names) do
    -- The release stands even if nothing can be passed on: waiters also poll.
    pcall(function()
      queue.leave(name, op.owner)
      queue.pass(name, op.fence, op.verb == LAYOUT.GIVE_BACK and ticketOf(op.owner) or nil)
    end)
  end
  return outcome
end

-- Releases under a minimum hold: the key stays for the life given. It never
-- lengthens it, since it may arrive long after it was sent.
local function hold(op)
  local outcome
  for _, name in ipairs(op.names) do
    if side.tombstone(name, op.owner) then
      holds.drop(name, op.owner)
    elseif name.mine then
      holds.leaveFor(name, name.mine, op.life)
    elseif not (holds.mayHaveLost(name, op.owner) and name.excused) then
      outcome = {'gone'}
    end
    queue.leave(name, op.owner)
  end
  return outcome
end

local function isSpent(owner) return redis.call('HMGET', state.key, 'spent:' .. owner)[1] end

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
  if isSpent(detached) then
    return {'held', '0', '', 'spent'}
  end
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

-- Follows a resume that succeeded: releases the detached value, and marks it as spent
-- for op.life, since a request that arrives late could write it again.
local function spend(op)
  release(op)
  redis.call('HSET', state.key, 'spent:' .. op.owner, dates.text(dates.lasting(op.life)) .. op.owner)
end

-- Undoes a resume that failed, and its lengthening of the key. A value that is revoked
-- or spent is not brought back.
local function restore(op)
  for _, name in ipairs(op.names) do
    if side.tombstone(name, ownerOf(op.subject)) or side.tombstone(name, op.owner) or isSpent(ownerOf(op.subject)) then
      holds.drop(name, op.owner)
    elseif name.mine then
      holds.leaveFor(name, op.subject, op.life)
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
  [LAYOUT.SPEND] = spend,
  [LAYOUT.RESTORE] = restore,
}
