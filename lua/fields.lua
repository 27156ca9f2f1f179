-- Named fields as text: "name=value name=value". Writing keeps those that this version does not know.

local fields = {}

function fields.read(text)
  local all = {}
  for name, value in string.gmatch(text, '(%l+)=(%S+)') do
    all[name] = value
  end
  return all
end

-- The same fields always give the same text.
function fields.write(all)
  local list, digits = {}, require('value').digits
  for name, value in pairs(all) do
    list[#list + 1] = name .. '=' .. (type(value) == 'number' and digits(value) or value)
  end
  table.sort(list)
  return table.concat(list, ' ')
end

return fields
