select 'skipped_file' as kind, parse_filename(path) as subject,
    upper(reason[1]) || reason[2:] as message, is_warning
from skipped_files
