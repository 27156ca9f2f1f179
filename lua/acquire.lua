-- The verbs that acquire or queue. An operation covers all its names or none.

local state, values, dates = require('state'), require('value'), require('dates')
local crowd, seats, names = require('crowd'), require('seats'), require('names')

local sub, digits, ownerOf, ticketOf = string.sub, values.digits, values.ownerOf, values.ticketOf

local acquire = {}

-- Returns the reply "revoked" if one of op's names has a tombstone for the owner.
function acquire.revoked(op, owner)
  for i = 1, #op.names do
    if op.names[i].record.revoked and dates.noted('t' .. owner .. op.names[i].key) then
      return {'revoked'}
    end
  end
end

-- Says who holds the name at that place of an operation. Nodes give the same identity only if the
-- same holders, or any readers, are in the way. The ticket, and the value that is shown, are the youngest's.
function acquire.refusal(name, place)
  if name.unfinished then
    return {'held', '1', '', LAYOUT.UNFINISHED, place}
  elseif name.lost and not name.foreign then
    local owner = name.lone and ownerOf(name.lone)
    return {'held', digits(name.lost), owner and ticketOf(owner) or '', owner or '*', place}
  end
  local life = digits(math.max(redis.call('PTTL', name.key) + 1, 0)) -- 0 only for no expiry.
  if name.foreign or name.count == 0 then
    local sort = name.foreign and not values.stored(name.value) and LAYOUT.FOREIGN or ''
    return {'held', life, '', sort .. redis.sha1hex(name.value or ''), place}
  end
  name.refusal = name.refusal or seats.valueOf(name.lone or sub(crowd.last(name, 'o'), LAYOUT.MEMBER))
  local owner = ownerOf(name.refusal)
  local identity = values.SHARED[name.kind] and name.kind .. digits(name.digest) or owner
  return {'held', life, ticketOf(owner), identity, place, name.refusal, digits(name.count - 1)}
end

-- Returns the place of the first name that op cannot have, and the refusal.
function acquire.obstacle(op)
  for i = 1, #op.names do
    local name = op.names[i]
    local seat = seats.find(name, op.owner)
    -- Only a lost name's one holder may have it again. Beside seats that were given up, a seat may be just a restored key.
    local isOnly = seat and name.lone and not name.foreign and not name.record.lost
    if name.lost and not isOnly or not seat and not seats.admits(name, op.value, 0) then
      return i, acquire.refusal(name, digits(i - 1))
    end
    local waiter = not seat and crowd.hasWaiters(name) and require('queue').ahead(name, op)
    if waiter then
      return i, {'held', '0', ticketOf(waiter.owner), waiter.owner, digits(i - 1)}
    elseif name.unfinished and not seat then
      return i, acquire.refusal(name, digits(i - 1))
    end
  end
end

-- Queues on the names up to the one in the way. Heading the line of a later
-- name would block a holder of this one that goes on to nest it.
local function lineUp(op, blocked)
  -- A waiter that is handed the key and freezes must cost no more than a holder that dies.
  local queue, handed = require('queue'), values.kindOf(op.value) ~= 'm' and op.life <= state.guard
  for i, name in ipairs(op.names) do
    if i <= (blocked or #op.names) then
      queue.join(name, op, 'q', math.max(tonumber(op.number), LAYOUT.ENTRY_LIFE), handed)
    elseif queue.leave(name, ticketOf(op.owner)) then
      queue.pass(name)
    end
  end
end

-- Seats op's value. An owner that was granted before keeps its value.
function acquire.grant(op)
  local first = op.names[1]
  local had = seats.find(first, op.owner)
  local value, proposed = had and seats.valueOf(had) or op.value, values.fenceOf(op.value)
  local fence = (had or op.names[2] or first.kind == 'r') and values.fenceOf(value) or names.fenceFor(first, proposed)
  if not had and fence ~= proposed then
    value = sub(value, 1, LAYOUT.FENCE - 1) .. fence .. sub(value, LAYOUT.FENCE_END + 1)
  end
  local queue = (state.counts or #op.names > 1 or crowd.hasWaiters(first)) and require('queue')
  local terms, previous = queue and queue.terms(first, value) or '', ''
  for i = 2, #op.names do -- Two names may have one mark, so all are read before any is raised.
    local mark = require('marks').of(op.names[i].bucket)
    previous = mark > previous and mark or previous
  end
  for i = 1, #op.names do
    local name = op.names[i]
    seats.extend(name, value, op.owner, op.life, seats.find(name, op.owner))
    local mark = names.mark(name, fence)
    previous, name.missing, name.lost = i == 1 and mark > previous and mark or previous, nil, name.record.lost and name.lost
    if queue then
      queue.leave(name, op.owner)
    end
  end
  for i = 1, #op.names do
    op.names[i].unproven = previous >= fence
  end
  if first.record.resume and first.record.resume == ticketOf(op.owner) then -- A pass has stopped at this waiter.
    first.record.resume = nil
    require('queue').pass(first, fence)
  end
  if had then -- The digest has its own seat, and perhaps younger ones.
    terms = string.gsub(terms, '/%d+$', '/0')
  end
  if had or fence ~= proposed or previous >= fence or terms ~= '' then
    return {'granted', previous, fence, sub(value, LAYOUT.SINCE, LAYOUT.SINCE_END), terms}
  end
end

-- Unless it only tries, an acquire that is refused queues.
local function take(op)
  local refusal = acquire.revoked(op, op.owner)
  if refusal then
    return refusal
  end
  local blocked, reply = acquire.obstacle(op)
  if not blocked and not state.guarded then
    return acquire.grant(op)
  elseif op.verb ~= LAYOUT.TRY then
    lineUp(op, blocked)
  end
  return state.guarded and {'guarded'} or reply
end

-- After a split vote: takes the name past the queue, or waits ahead of it for the younger holder to leave.
local function move(op)
  local name = op.names[1]
  local refusal = acquire.revoked(op, op.owner) or state.guarded and {'guarded'} or name.lost and acquire.refusal(name, '0')
  if refusal then
    return refusal
  elseif seats.find(name, op.owner) or seats.admits(name, op.value, 0) then
    return acquire.grant(op)
  end
  require('queue').join(name, op, 'p', LAYOUT.ENTRY_LIFE, true)
  return acquire.refusal(name, '0')
end

acquire[LAYOUT.TRY], acquire[LAYOUT.TAKE], acquire[LAYOUT.MOVE] = take, take, move
acquire[LAYOUT.QUEUE] = function(op) lineUp(op, (acquire.obstacle(op))) end

return acquire
