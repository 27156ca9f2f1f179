-- A name's waiters, in ticket order, and passing the name on to the first.

local WAKE_LIMIT = 64 -- Readers woken at once; each wakes more when it is granted.

-- Iterates over the live waiters, only those older than ticket if it is given,
-- and removes the expired ones that it meets.
local function waiters(name, ticket)
  local from, to = '[q:', '(q:' .. (ticket or '~')
  local page, size, i = {}, 0, 0
  return function()
    while true do
      if i == #page then
        if #page < size then
          return nil
        end
        size = math.min(4 * size + 2, 128)
        page, i = between(name, from, to, size), 0
        if #page == 0 then
          return nil
        end
        from = '(' .. page[#page]
      end
      i = i + 1
      local expiry, verb, life, bucket, value = match(sub(page[i], 58), '^(%d+):(%l+):(%d+):(%x+):(.*)$')
      if tonumber(expiry) >= now() then
        return {member = page[i], owner = ownerOf(value), verb = verb, life = life, bucket = bucket, value = value}
      end
      call('ZREM', name.side, page[i])
    end
  end
end

-- Returns the first waiter that value must let go first. Readers pass readers.
local function ahead(name, value)
  local reader = kindOf(value) == 'r'
  for waiter in waiters(name, ticketOf(ownerOf(value))) do
    if not (reader and kindOf(waiter.value) == 'r') then
      return waiter
    end
  end
end

-- Puts op's attempt in line, in place of any other under its ticket.
local function enqueue(name, op, verb)
  removeStarting(name, 'q:' .. ticketOf(op.owner))
  local expiry = digits(now() + ENTRY_LIFE, 13)
  add(name, ENTRY_LIFE, {table.concat({'q', op.owner, expiry, verb, op.life, sub(op.buckets, 1, 3), op.value}, ':')})
end

-- Gives the free key to a waiter that is listening. The message comes last:
-- once it is out, the grant must stand. It names the record's id, since channels
-- are shared by all databases of a server.
local function handOff(name, waiter, fence)
  local previous = mark(waiter.bucket, fence)
  call('SET', name.key, withFence(waiter.value, fence), 'PX', waiter.life)
  if tell(waiter.owner, 'grant', table.concat({match(record, '%S+$'), fenceOf(waiter.value), previous, fence}, ' ')) then
    call('ZREM', name.side, waiter.member)
  else
    call('DEL', name.key)
  end
end

-- Serves the front of the line, if it can have the name now: by hand-off if there
-- is a fence to hand on, else by waking it. With a ticket, only older waiters count.
local function pass(name, fence, ticket)
  local woken = 0
  for waiter in waiters(name, ticket) do
    local reader = kindOf(waiter.value) == 'r'
    if (woken > 0 and not reader) or not admit(name, waiter.value) then
      return
    elseif fence and waiter.verb == 'take' and guardLeft == 0 then
      return handOff(name, waiter, fence)
    end
    tell(waiter.owner, 'wake')
    woken = woken + 1
    if not reader or woken == WAKE_LIMIT then
      return
    end
  end
end

-- Takes an attempt, or every attempt under a ticket, out of line.
local function dequeue(name, ownerOrTicket)
  return removeStarting(name, 'q:' .. ownerOrTicket) > 0
end
