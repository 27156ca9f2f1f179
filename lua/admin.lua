-- The verbs for operators, each on one name.

local state, values, side = require('state'), require('value'), require('side')
local holds, queue = require('holds'), require('queue')

local call, digits, now = redis.call, values.digits, side.now

-- Reply: {"free" | "ours" | "foreign", key's life, waiters, then life and value of each holder}.
local function inspect(op)
  local name, waiting = op.names[1], 0
  for _ in queue.waiters(name) do
    waiting = waiting + 1
  end
  local life = digits(call('PTTL', name.key))
  local reply = {name.kind and 'ours' or name.value and 'foreign' or 'free', life, digits(waiting)}
  if name.seated then
    for _, member in ipairs(side.starting(name, 'o:', '-1')) do
      local value, expiry = require('seats').parse(member)
      if expiry >= now() then
        reply[#reply + 1] = digits(expiry - now())
        reply[#reply + 1] = value
      end
    end
  elseif name.kind then
    reply[4], reply[5] = life, name.value
  end
  return reply
end

-- Leaves a tombstone for each owner in the subject, whether it is here or not,
-- and cuts its hold to the guard, op.life, which no validity exceeds.
-- Reply: {"remains"} while any of them holds the name.
local function revoke(op)
  local name, guard, remains = op.names[1], op.life, nil
  call('ZREM', name.side, 't:') -- A first write that a full server allows; see holds.store.
  for owner in string.gmatch(op.subject, '%S+') do
    holds.findOwner(name, owner)
    if name.mine then
      local left = holds.lifeLeft(name)
      holds.store(name, name.mine, left < 0 and not name.seated and guard or math.min(left, guard))
      remains = {'remains'}
    end
    local old, new = side.tombstone(name, owner), 't:' .. owner .. ':' .. side.stamp(now() + 2 * guard)
    side.add(name, 2 * guard, {new})
    if old and old ~= new then
      call('ZREM', name.side, old)
    end
    queue.leave(name, owner)
    queue.tell(owner, 'revoke')
  end
  for _, member in ipairs(side.starting(name, 't:', side.PURGE_LIMIT)) do
    if side.expiryOf(member) < now() then
      call('ZREM', name.side, member)
    end
  end
  return remains
end

-- Runs every command that locking needs, on a name of its own, so that it
-- fails where a grant would.
local function probe(op)
  local name = op.names[1]
  call('SET', name.key, 'probe', 'PX', digits(side.ENTRY_LIFE))
  call('MGET', name.key)
  call('DEL', name.key)
  call('HSET', state.key, 'record', state.record)
  side.add(name, side.ENTRY_LIFE, {'p:' .. side.stamp(now())})
  side.first(name, 'p:')
  side.last(name, 'p:')
  call('ZLEXCOUNT', name.side, '-', '+')
  call('ZREM', name.side, 'p:')
  side.removeStarting(name, 'p:')
  return state.guarded and {'guarded'} or nil
end

-- Without a subject, replies {"new", identity} if the node shows no past grant.
-- With that identity, lifts the guard, unless the server has changed since.
-- Other replies: {"used"}, {"changed"}.
local function bootstrap(op)
  local identity = string.match(state.record, '^1 %d+ %S+ (.*)$')
  if call('HLEN', state.key) > 4 then
    return {'used'}
  elseif not op.subject then
    return {'new', identity}
  elseif op.subject ~= identity then
    return {'changed'}
  end
  holds.mark('', state.NO_MARK) -- Brings the eviction count up to date.
  call('HSET', state.key, 'record', '1 0 - ' .. identity, 'evictedAt', '0', 'last', '0')
  state.vetted = false -- Whatever follows in this batch is stale.
end

return {[LAYOUT.INSPECT] = inspect, [LAYOUT.REVOKE] = revoke, [LAYOUT.PROBE] = probe, [LAYOUT.BOOTSTRAP] = bootstrap}
