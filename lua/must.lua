-- Like redis.call, but a failure names the command, as not every server does.
return function(command, ...)
  local reply = redis.pcall(command, ...)
  if type(reply) == 'table' and reply.err then
    error(reply.err .. ' (in ' .. command .. ')', 0)
  end
  return reply
end
