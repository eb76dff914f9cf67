-- Each attempt must be listed once.
select attempt_key, count(*) as times from runs group by attempt_key having count(*) > 1
