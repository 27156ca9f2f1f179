std = 'lua51'
read_globals = {'redis', 'KEYS', 'ARGV', 'LAYOUT'}
max_line_length = 130
