select name, value, description from threshold_settings order by position
