-- The verbs that release. They reply "gone" if the owner did not hold every name.

local state = require('state')
local values, crowd, seats, names = require('value'), require('crowd'), require('seats'), require('names')

local release = {}

-- Reports whether an owner with that seat, or with none, still counted as a holder.
local function wasHeld(name, seat)
  if seat and not name.missing then
    return true
  end
  return name.excused and not name.foreign and (seat or name.record.lost)
end

-- Ends the owner's hold, and reports whether it had one.
function release.drop(name, owner)
  local seat = seats.find(name, owner)
  local held = wasHeld(name, seat)
  if seat then
    state.writeIfFull()
    seats.remove(name, seat, owner)
  end
  if seat and name.count == 0 and not name.record.lost then
    name.lost, name.excused, name.unfinished = nil, nil, nil
  end
  return held
end

-- Follows the shortening of a key, so that the first waiter learns when it ends.
function release.wakeFirst(name)
  local first = crowd.hasWaiters(name) and require('queue').walk(name, nil, nil, function(waiter) return waiter.owner end)
  if first then
    names.tell(name, first, 'wake')
  end
end

-- A release passes the names on. A give-back does so only to an older ticket, or
-- waiters that split the nodes would hand their shares round for ever.
local function give(op)
  local outcome
  for i = 1, #op.names do
    local name = op.names[i]
    outcome = not release.drop(name, op.owner) and {'gone'} or outcome
    if crowd.hasWaiters(name) then
      require('queue').leave(name, op.owner)
      require('queue').pass(name, op.number, op.verb == LAYOUT.GIVE_BACK and values.ticketOf(op.owner) or nil)
    end
  end
  return outcome
end

-- Releases under a minimum hold: the key stays for the life given. It never
-- lengthens it, since it may arrive long after it was sent.
local function hold(op)
  local queue, revoked, outcome = require('queue'), require('acquire').revoked(op, op.owner), nil
  for _, name in ipairs(op.names) do
    local seat = seats.find(name, op.owner)
    if revoked then
      release.drop(name, op.owner)
    elseif not wasHeld(name, seat) then
      outcome = {'gone'}
    elseif seat and not name.missing then
      state.writeIfFull()
      seats.leaveFor(name, seats.valueOf(seat), op.life, seat, 'e')
    end
    queue.leave(name, op.owner)
    release.wakeFirst(name)
  end
  return outcome
end

release[LAYOUT.RELEASE], release[LAYOUT.GIVE_BACK], release[LAYOUT.HOLD] = give, give, hold

return release
