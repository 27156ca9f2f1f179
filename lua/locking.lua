-- Acquiring, renewing and releasing. An operation covers all its names or none.
--
-- op is a table: verb, parameter, value, owner, life, fence, buckets, names.
-- Replies: nothing for plain success, or
--   {"granted", previous mark, fence, slot}   when the stored value may differ from the one sent
--   {"held", life, ticket, identity}          see heldBy
--   {"guarded"}  {"gone"}  {"revoked"}

local verbs = {}

local function revoked(op)
  for _, name in ipairs(op.names) do
    if tombstone(name, op.owner) then
      return {'revoked'}
    end
  end
end

-- Returns the first name that op cannot have, and why; or nil and the value to store.
local function obstacle(op)
  local value = op.value
  for i, name in ipairs(op.names) do
    value = name.mine or admit(name, value)
    if not value then
      return i, heldBy(name)
    end
    local waiter = not name.mine and ahead(name, value)
    if waiter then
      return i, {'held', '0', ticketOf(waiter.owner), waiter.owner}
    end
  end
  return nil, value
end

-- Queues on the names up to the one in the way. Heading the line of a later
-- name would block a holder of this one that goes on to nest it.
local function lineUp(op, verb, blocked)
  for i, name in ipairs(op.names) do
    if i <= (blocked or #op.names) then
      enqueue(name, op, verb)
    elseif dequeue(name, ticketOf(op.owner)) then
      pass(name)
    end
  end
end

local function grant(op, value)
  for _, name in ipairs(op.names) do
    extend(name, value, tonumber(op.life))
  end
  local previous = mark(op.buckets, fenceOf(value))
  for _, name in ipairs(op.names) do
    if dequeue(name, op.owner) and SHARED[name.kind] then
      pass(name)
    end
  end
  return {'granted', previous, fenceOf(value), kindOf(value) == 's' and slotOf(value) or nil}
end

-- "try" only asks. "wait" queues if refused, to be woken; "take" does so to be
-- handed the key. A key that the owner has already counts as granted.
local function acquire(op)
  local refusal = revoked(op)
  if refusal then
    return refusal
  end
  local blocked, outcome = obstacle(op)
  if not blocked and guardLeft == 0 then
    return grant(op, outcome)
  end
  if op.verb ~= 'try' then
    lineUp(op, op.verb, blocked)
  end
  return guardLeft > 0 and {'guarded'} or outcome
end
verbs.try, verbs.wait, verbs.take = acquire, acquire, acquire

-- Queues without asking. The parameter is "wait" or "take".
function verbs.queue(op)
  lineUp(op, op.parameter, (obstacle(op)))
end

-- "confirm" extends what the owner holds; "spread" also takes what is free,
-- past the queue. On a guarded node both do: that is the holder's reclaim.
local function renew(op)
  local refusal = revoked(op)
  if refusal then
    return refusal
  end
  local mayCreate = op.verb == 'spread' or guardLeft > 0
  for _, name in ipairs(op.names) do
    if name.mine and name.kind == 's' and slotOf(name.mine) ~= slotOf(op.value) then
      drop(name) -- This node had offered another slot than the majority.
    end
    if mayCreate then
      dequeue(name, op.owner)
    end
    if not name.mine and not (mayCreate and admit(name, op.value, true)) then
      return {'gone'}
    end
  end
  for _, name in ipairs(op.names) do
    extend(name, op.value, tonumber(op.life))
  end
  mark(op.buckets, fenceOf(op.value))
end
verbs.confirm, verbs.spread = renew, renew

-- "release" passes the names on. "giveback" does so only to an older ticket,
-- or waiters that split the nodes would hand their shares round for ever.
local function release(op)
  for _, name in ipairs(op.names) do
    drop(name)
  end
  for _, name in ipairs(op.names) do
    -- The release stands even if nothing can be passed on: waiters also poll.
    pcall(function()
      dequeue(name, op.owner)
      pass(name, op.fence, op.verb == 'giveback' and ticketOf(op.owner) or nil)
    end)
  end
end
verbs.release, verbs.giveback = release, release

-- Releases under a minimum hold: the key stays for the life given. It never
-- lengthens it, since it may arrive long after it was sent.
function verbs.hold(op)
  for _, name in ipairs(op.names) do
    if tombstone(name, op.owner) then
      drop(name)
    elseif name.mine then
      store(name, name.mine, math.min(lifeLeft(name), tonumber(op.life)))
    end
    dequeue(name, op.owner)
  end
end

-- Swaps a detached value for op's. The parameter is the time of the detaching in
-- ms, or 0 not to check it, and the value. A node that has been restored since
-- may have brought back a value that was spent.
function verbs.resume(op)
  if guardLeft > 0 then
    return {'guarded'}
  end
  local at, value = match(op.parameter, '^(%d+) (.*)$')
  local detached = ownerOf(value)
  if at ~= '0' and tonumber(match(record, '^1 (%d+)')) > tonumber(at) then
    return {'held', '0', '', 'restored'}
  end
  for _, name in ipairs(op.names) do
    if not name.mine then
      findOwner(name, detached)
    end
    if not name.mine or tombstone(name, detached) then
      return heldBy(name)
    end
  end
  return revoked(op) or grant(op, op.value)
end

-- Undoes a resume that failed, and its lengthening of the key. A revoked value is
-- not brought back.
function verbs.restore(op)
  for _, name in ipairs(op.names) do
    if tombstone(name, ownerOf(op.parameter)) or tombstone(name, op.owner) then
      drop(name)
    elseif name.mine then
      store(name, op.parameter, math.min(lifeLeft(name), tonumber(op.life)))
    end
  end
end
