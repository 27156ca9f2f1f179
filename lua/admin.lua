-- The verbs for operators.

local state, must = require('state'), require('must')

-- Runs every command that locking needs, on a name of its own, so that it fails where a
-- grant would. With a detail it runs only that command, which locking can do without.
local function probe(op, from)
  local key, channel, command = KEYS[from], state.key .. ':probe', op.details[1]
  if command then
    local arguments = {
      SCAN = {'0', 'COUNT', '1'}, GETRANGE = {key, '0', '0'}, PUBLISH = {channel, ''}, PUBSUB = {'NUMSUB', channel},
    }
    must(command, unpack(arguments[command]))
    return nil
  end
  must('SET', key, 'probe', 'PX', '3000')
  for _, reading in ipairs({'GET', 'MGET', 'EXISTS', 'PTTL'}) do
    must(reading, key)
  end
  must('PEXPIRE', key, '3000')
  must('DEL', key)
  must('HSET', state.key, 'record', ARGV[#ARGV - 1])
  must('HDEL', state.key, '~')
  must('HSCAN', state.key, '0', 'MATCH', '-', 'COUNT', '1')
  must('HLEN', state.key)
  must('ZRANGEBYLEX', KEYS[2], '[p', '[p')
  must('ZREVRANGEBYLEX', KEYS[2], '[p', '[p')
  must('ZREMRANGEBYLEX', KEYS[2], '[p', '[p')
  must('ZREM', KEYS[2], 'p')
  must('ZADD', KEYS[2], '0', 'p')
  must('ZREM', KEYS[2], 'p')
  return state.guarded and {'guarded'} or nil
end

-- Without a detail, replies "new" and the server's identity if the node shows no past grant. With
-- that identity, it lifts the guard and the trial, unless the server has changed since.
local function bootstrap(op)
  local past = require('past')
  local node = past.read()
  local identity = table.concat({node.run, node.promotion or '-', node.id}, ' ')
  if redis.call('HMGET', state.key, LAYOUT.BOUNDS)[1] then
    return {'used'}
  elseif not op.details[1] then
    return {'new', identity}
  elseif op.details[1] ~= identity then
    return {'changed'}
  elseif node.since ~= '0' or node.trial then
    node.liftedguard = node.since ~= '0' and state.guard or node.liftedguard
    node.lifted, node.since, node.cause, node.wall = node.since ~= '0' and node.since or node.lifted, '0', '-', nil
    node.trial, node.trialwall, node.unused, node.nominated, node.vouched = nil, nil, nil, nil, nil
    state.changed = past.write(node)
  end
end

return {[LAYOUT.PROBE] = probe, [LAYOUT.BOOTSTRAP] = bootstrap}
