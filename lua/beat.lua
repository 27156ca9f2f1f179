-- Takes the pulse for a batch, and reports whether the data is as it was vetted. If not, the past
-- says so from now on: another client's beats must not hide it before this client has vetted again.

return function(stored)
  local BEAT = 5 -- The ms between two beats, at least. A beat costs as much as several acquires.
  local age = require('now') - (stored and string.match(stored, '^%d+') or 0)
  if age < BEAT and age >= -1 then -- Vet rounds its time up.
    return true
  end
  local state = require('state')
  local pulse, wentBack = require('pulse')(stored, state.now, state.guard, tonumber(string.match(ARGV[#ARGV], '%d+')))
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
