-- Each vendor's debits must equal its credits.
select month, vendor, currency, sum(debit) as debits, sum(credit) as credits
from journal
group by all
having sum(debit) <> sum(credit)
