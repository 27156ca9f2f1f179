-- A name's waiters, in ticket order, and passing the name on to the first.

local state, values, side, holds = require('state'), require('value'), require('side'), require('holds')

local call, match, sub = redis.call, string.match, string.sub
local digits, kindOf, ownerOf, ticketOf = values.digits, values.kindOf, values.ownerOf, values.ticketOf

local WAKE_LIMIT = 64 -- Readers woken at once; each wakes more when it is granted.

local queue = {}

-- Sends a message to the owner's client, and reports whether anybody heard.
function queue.tell(owner, word, details)
  local channel = state.key .. ':' .. values.clientOf(owner)
  local heard = redis.pcall('PUBLISH', channel, word .. ' ' .. owner .. ' ' .. (details or ''))
  return type(heard) == 'number' and heard > 0
end

-- Iterates over the live waiters, only those older than ticket if it is given,
-- and removes the expired ones that it meets.
function queue.waiters(name, ticket)
  local from, to = '[q:', '(q:' .. (ticket or '~')
  local page, size, i = {}, 0, 0
  return function()
    while true do
      if i == #page then
        if #page < size then
          return nil
        end
        size = math.min(4 * size + 2, 128)
        page, i = side.between(name, from, to, digits(size)), 0
        if #page == 0 then
          return nil
        end
        from = '(' .. page[#page]
      end
      i = i + 1
      local left = side.expiryOf(page[i]) - state.now()
      if left > side.ENTRY_LIFE then -- The clock was set back, so the entry starts again from now.
        local old, expiry = page[i], side.stamp(state.now() + side.ENTRY_LIFE)
        page[i] = sub(old, 1, LAYOUT.MEMBER_EXPIRY - 1) .. expiry .. sub(old, LAYOUT.MEMBER_EXPIRY_END + 1)
        call('ZREM', name.side, old)
        side.add(name, side.ENTRY_LIFE, {page[i]})
      end
      if left >= 0 then
        local verb, life, bucket, value = match(page[i], '^(%l+):(%d+):(%x+):(.*)$', LAYOUT.MEMBER_REST)
        return {member = page[i], owner = ownerOf(value), verb = verb, life = life, bucket = bucket, value = value}
      end
      call('ZREM', name.side, page[i])
    end
  end
end

-- Returns the first waiter that value must let go first. Readers pass readers.
function queue.ahead(name, value)
  local reader = kindOf(value) == 'r'
  for waiter in queue.waiters(name, ticketOf(ownerOf(value))) do
    if not (reader and kindOf(waiter.value) == 'r') then
      return waiter
    end
  end
end

-- Puts op's attempt in line, in place of any other under its ticket. The verb is
-- "hand" to be handed the key; with any other the waiter is woken. Its client's wall
-- clock follows the bucket, to date the hold record of a hand-off.
function queue.join(name, op, verb)
  side.removeStarting(name, 'q:' .. ticketOf(op.owner))
  local expiry, bucket = side.stamp(state.now() + side.ENTRY_LIFE), sub(op.buckets, 1, LAYOUT.BUCKET_DIGITS) .. digits(state.wall)
  side.add(name, side.ENTRY_LIFE, {table.concat({'q', op.owner, expiry, verb, digits(op.life), bucket, op.value}, ':')})
end

-- Takes an attempt, or every attempt under a ticket, out of line.
function queue.leave(name, ownerOrTicket)
  return side.removeStarting(name, 'q:' .. ownerOrTicket) > 0
end

-- Gives the free key to a waiter that is listening. The message comes last:
-- once it is out, the grant must stand. It names the record's id, since channels
-- are shared by all databases of a server.
local function handOff(name, waiter, fence)
  local previous = holds.mark(sub(waiter.bucket, 1, LAYOUT.BUCKET_DIGITS), fence)
  local wall = tonumber(sub(waiter.bucket, LAYOUT.BUCKET_DIGITS + 1))
  holds.extend(name, values.withFence(waiter.value, fence), tonumber(waiter.life), wall)
  local details = table.concat({match(state.record, '%S+$'), values.fenceOf(waiter.value), previous, fence}, ' ')
  if queue.tell(waiter.owner, 'grant', details) then
    call('ZREM', name.side, waiter.member)
  else
    holds.drop(name, waiter.owner)
  end
end

-- Serves the front of the line, if it can have the name now: by hand-off if there
-- is a fence to hand on, else by waking it. With a ticket, only older waiters count.
function queue.pass(name, fence, ticket)
  local woken = 0
  for waiter in queue.waiters(name, ticket) do
    local reader = kindOf(waiter.value) == 'r'
    if (woken > 0 and not reader) or name.lost or not holds.admit(name, waiter.value) then
      return
    elseif fence and waiter.verb == 'hand' and not state.guarded then
      return handOff(name, waiter, fence)
    end
    queue.tell(waiter.owner, 'wake')
    woken = woken + 1
    if not reader or woken == WAKE_LIMIT then
      return
    end
  end
end

return queue
