-- Leaves a tombstone for each owner in the details, whether it is here or not, and cuts its
-- seat to the guard, op.life, which no validity exceeds. What is only left for a minimum hold
-- goes at once. The reply is "remains" while any of them holds the name.

return function(op)
  local dates, seats, names, queue = require('dates'), require('seats'), require('names'), require('queue')
  local name, guard, remains = op.names[1], op.life, nil
  for _, owner in ipairs(op.details) do
    local seat = seats.find(name, owner)
    local date = seat and dates.read(seat)
    local cut = date and name.now + math.max(guard, dates.left(date, name.now))
    if date and date.flag == 'e' then
      require('release').drop(name, owner)
      queue.pass(name)
    elseif seat or name.lost and (name.record.lost or name.unrecorded) then
      remains = {'remains'}
    end
    if date and date.flag ~= 'e' and date.expiry > cut then
      date.expiry, name.changed = cut, true
      seats.put(name, seats.valueOf(seat), owner, date, seat)
    end
    dates.note('t' .. owner .. name.key, 2 * guard)
    queue.leave(name, owner)
    names.tell(name, owner, 'revoke')
  end
  name.record.revoked = math.max(tonumber(name.record.revoked or '0'), name.now + 2 * guard)
  names.keep(name, 2 * guard)
  return remains
end
