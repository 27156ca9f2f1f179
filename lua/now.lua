-- The node's time in ms. It is read once for a call, and so is later than the sending of any operation in it.

local time = redis.call('TIME')

return time[1] * 1000 + math.floor(time[2] / 1000)
