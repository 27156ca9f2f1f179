-- Operations for operators, each on one name, and the entry to all general ones.

-- Reply: {"free" | "ours" | "foreign", key's life, waiters, then life and value of each holder}.
function verbs.inspect(op)
  local name, waiting = op.names[1], 0
  for _ in waiters(name) do
    waiting = waiting + 1
  end
  local life = digits(call('PTTL', name.key), 1)
  local reply = {name.kind and 'ours' or name.value and 'foreign' or 'free', life, digits(waiting, 1)}
  if name.seated then
    for _, member in ipairs(starting(name, 'o:', '-1')) do
      local value, expiry = parseSeat(member)
      if expiry >= now() then
        reply[#reply + 1] = digits(expiry - now(), 1)
        reply[#reply + 1] = value
      end
    end
  elseif name.kind then
    reply[4], reply[5] = life, name.value
  end
  return reply
end

-- Leaves a tombstone for each owner in the parameter, whether it is here or not,
-- and cuts its hold to the guard, op.life, which no validity exceeds.
-- Reply: {"remains"} while any of them holds the name.
function verbs.revoke(op)
  local name, guard, remains = op.names[1], tonumber(op.life), nil
  call('ZREM', name.side, 't:') -- A first write that a full server allows; see store.
  for owner in string.gmatch(op.parameter, '%S+') do
    findOwner(name, owner)
    if name.mine then
      local left = lifeLeft(name)
      store(name, name.mine, left < 0 and not name.seated and guard or math.min(left, guard))
      remains = {'remains'}
    end
    local old, new = tombstone(name, owner), 't:' .. owner .. ':' .. digits(now() + 2 * guard, 13)
    add(name, 2 * guard, {new})
    if old and old ~= new then
      call('ZREM', name.side, old)
    end
    dequeue(name, owner)
    tell(owner, 'revoke')
  end
  for _, member in ipairs(starting(name, 't:', PURGE_LIMIT)) do
    if tonumber(sub(member, 58)) < now() then
      call('ZREM', name.side, member)
    end
  end
  return remains
end

-- Runs every command that locking needs, on a name of its own, so that it
-- fails where a grant would.
function verbs.probe(op)
  local name = op.names[1]
  call('SET', name.key, 'probe', 'PX', ENTRY_LIFE)
  call('MGET', name.key)
  call('DEL', name.key)
  call('HSET', state, 'record', record)
  add(name, ENTRY_LIFE, {'p:' .. digits(now(), 13)})
  starting(name, 'p:', '1')
  call('ZREVRANGEBYLEX', name.side, '+', '-')
  call('ZLEXCOUNT', name.side, '-', '+')
  call('ZREM', name.side, 'p:')
  removeStarting(name, 'p:')
  return guardLeft > 0 and {'guarded'} or nil
end

-- Without a parameter, replies {"new", identity} if the node shows no past grant.
-- With that identity, lifts the guard, unless the server has changed since.
-- Other replies: {"used"}, {"changed"}.
function verbs.bootstrap(op)
  local identity = match(record, '^1 %d+ %S+ (.*)$')
  if call('HLEN', state) > 4 then
    return {'used'}
  elseif op.parameter == '' then
    return {'new', identity}
  elseif op.parameter ~= identity then
    return {'changed'}
  end
  mark('', NO_MARK) -- Brings the eviction count up to date.
  call('HSET', state, 'record', '1 0 - ' .. identity, 'evictedAt', '0', 'last', '0')
  record, vetted = '', false -- Whatever follows in this batch is stale.
end

local BRIEF = {y = 'try', w = 'wait', t = 'take', c = 'confirm', r = 'release'}

-- Runs an operation whose lock keys begin at KEYS[from].
return function(op, from)
  op.verb, op.parameter = match(BRIEF[op.verb] or op.verb, '^(%l+) ?(.*)$')
  op.owner, op.names = ownerOf(op.value), {}
  for i = 1, #op.buckets / 3 do
    op.names[i] = look(from + i - 1, op.owner)
  end
  return verbs[op.verb](op)
end
