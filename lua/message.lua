-- Returns the channel and the text of a message to an owner's client, about a name in that bucket.

return function(owner, word, bucket, details)
  local client = string.sub(owner, LAYOUT.CLIENT, LAYOUT.CLIENT_END)
  return KEYS[1] .. ':' .. client, word .. ' ' .. owner .. ' ' .. bucket .. ' ' .. (details or '')
end
