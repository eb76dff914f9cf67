-- `all_notices` is the union of the models named *_notices.
from all_notices
union
select 'file', parse_filename(path), upper(warning[1]) || warning[2:], false
from (select path, unnest(warnings) as warning from loaded_files where is_current)
order by all
