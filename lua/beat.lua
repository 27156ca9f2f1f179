-- Takes the pulse for a batch, and reports whether the data is as it was vetted. If not, the past
-- says so from now on: another client's beats must not hide it before this client has vetted again.

return function(stored)
  local early = (stored and tonumber(string.sub(stored, -13)) or 0) - require('now')
  local seen = tonumber(string.match(ARGV[#ARGV], '%d+'))
  -- Vet rounds its time up. To be earlier than that means that the clock was set back.
  if early > 0 and early <= LAYOUT.BEAT + 1 and tonumber(string.match(stored, ' (%d+)')) >= seen then
    return true
  end
  local state = require('state')
  local pulse, wentBack = require('pulse')(stored, state.now, state.guard, seen)
  if wentBack then
    local past = require('past')
    local node = past.read()
    state.writeIfFull()
    node.behind = '1'
    past.write(node)
  else
    redis.pcall('HSET', state.key, LAYOUT.PULSE, pulse) -- A full server still answers reads.
  end
  return not wentBack
end
