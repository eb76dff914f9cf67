"""Answers as sacct does, from the jobs in the JSON file that is its first argument."""

import argparse
import json
import os
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("database", type=Path)
for flag in ("helpformat", "allusers", "duplicates", "parsable2"):
    parser.add_argument(f"--{flag}", action="store_true")
for option in ("delimiter", "format", "starttime", "endtime", "jobs"):
    parser.add_argument(f"--{option}")
asked = parser.parse_args()
database = json.loads(asked.database.read_text())


def seconds(local_time):
    return time.mktime(time.strptime(local_time, "%Y-%m-%dT%H:%M:%S"))


def is_listed(job):
    if asked.jobs:
        return job["JobIDRaw"] in asked.jobs.split(",")
    is_over = job["End"] and job["End"] < seconds(asked.starttime)
    return asked.allusers and job["Start"] <= seconds(asked.endtime) and not is_over


def cell(job, field):
    if field not in ("Submit", "Start", "End"):
        return str(job.get(field, ""))
    layout = os.environ.get("SLURM_TIME_FORMAT", "%Y-%m-%dT%H:%M:%S")
    return time.strftime(layout, time.localtime(job[field])) if job[field] else "Unknown"


if asked.helpformat:
    print("Account   JobID   StdOut   " + ("SLUID" if database["has_sluid"] else "State"))
    sys.exit()
fields = asked.format.split(",")
if "SLUID" in fields and not database["has_sluid"]:
    sys.exit('sacct: error: Invalid field requested: "SLUID"')
print(asked.delimiter.join(fields))
if asked.endtime and seconds(asked.endtime) > database["down_after"]:
    sys.exit("sacct: error: Problem talking to the database: Connection refused")
for job in filter(is_listed, database["jobs"]):
    print(asked.delimiter.join(cell(job, field) for field in fields))
