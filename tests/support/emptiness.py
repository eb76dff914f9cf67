"""Proves from a query's syntax tree that it has no rows when some tables have none."""

import json
from functools import cache

import duckdb

# Macros that hide an aggregate are listed too.
_AGGREGATES = {"monthly_totals"} | {
    name
    for (name,) in duckdb.sql(
        "select function_name from duckdb_functions() where function_type = 'aggregate'"
    ).fetchall()
}


def is_empty_without(sql, tables):
    return _is_empty(_tree(sql), set(tables))


@cache
def _tree(sql):
    ((text,),) = duckdb.execute("select json_serialize_sql(?)", [sql]).fetchall()
    return json.loads(text)["statements"][0]["node"]


def _is_empty(query, empty):
    for entry in query["cte_map"]["map"]:
        name, inner = entry["key"], entry["value"]["query_node"]
        empty = empty | {name} if _is_empty(inner, empty) else empty - {name}
    if query["type"] == "SET_OPERATION_NODE":
        return all(_is_empty(part, empty) for part in query["children"])
    if query["type"] != "SELECT_NODE" or not _source_is_empty(query["from_table"], empty):
        return False
    # An aggregate with nothing to group by gives a row even then.
    if query["aggregate_handling"] == "FORCE_AGGREGATES":
        return any(item["class"] in ("COLUMN_REF", "STAR") for item in query["select_list"])
    if query["group_sets"]:
        return all(query["group_sets"])
    return not _aggregates(query["select_list"])


def _source_is_empty(source, empty):
    if source["type"] == "BASE_TABLE":
        return source["table_name"] in empty
    if source["type"] == "TABLE_FUNCTION" and source["function"]["function_name"] == "join_spans":
        return source["function"]["arguments"][0]["expression"]["column_names"][0] in empty
    if source["type"] == "SUBQUERY":
        return _is_empty(source["subquery"]["node"], empty)
    if source["type"] != "JOIN":
        return False
    left, right = (_source_is_empty(source[side], empty) for side in ("left", "right"))
    by_kind = {"INNER": left or right, "SEMI": left or right, "LEFT": left, "ANTI": left}
    return by_kind.get(source["join_type"], left and right)


def _aggregates(node):
    if isinstance(node, list):
        return any(map(_aggregates, node))
    if not isinstance(node, dict) or node.get("class") == "SUBQUERY":
        return False
    is_call = node.get("class") == "FUNCTION" and node["function_name"] in _AGGREGATES
    return is_call or _aggregates(list(node.values()))
