"""The requests that the demo's clients make. The tokens are good at the stand-ins alone."""

from dataclasses import replace

import msgspec

from dashboard.demo.copera import MISSING_ID
from dashboard.demo.copera_routes import BASE_PATH
from dashboard.demo.monday import MISSING_BOARD, PATH
from dashboard.demo.stand_in import Request

# The clients share a token, and so its quotas.
COPERA_TOKEN = "cp_pat_demo"
MONDAY_TOKEN = "demo-production"
MONDAY_STAGING_TOKEN = "demo-staging"

_TABLE = "/board/66f1a2b3c4d5e6f708192a3b/table/66f1a2b3c4d5e6f708192c4d"
_ROW = _TABLE + "/row/6703b4c5d6e7f8091a2b3c4d"
_BOARD = "4815162342"


def _copera(method: str, path: str, **body: str) -> Request:
    content = msgspec.json.encode(body) if body else b""
    return Request(method, BASE_PATH + path, f"Bearer {COPERA_TOKEN}", content)


def _monday(query: str, **variables: str) -> Request:
    content = msgspec.json.encode({"query": query, "variables": variables})
    return Request("POST", PATH, MONDAY_TOKEN, content)


LIST_BOARDS = _copera("GET", "/board/list-boards")
LIST_ROWS = _copera("GET", _TABLE + "/rows")
GET_ROW = _copera("GET", _ROW)
GET_DELETED_ROW = _copera("GET", f"{_TABLE}/row/{MISSING_ID}")
CREATE_ROW = _copera("POST", _TABLE + "/row", description="New order")
UPDATE_ROW = _copera("PATCH", _ROW, description="Shipped")
EXPORT_TABLE = _copera("POST", _TABLE + "/export", format="csv")
SEARCH = _copera("GET", "/search?q=invoice")
NOTIFICATIONS = _copera("GET", "/notifications")
SEND_MESSAGE = _copera(
    "POST", "/chat/channel/66f1a2b3c4d5e6f708193e5f/send-message", message="An order has shipped"
)
DOCS_TREE = _copera("GET", "/docs/tree")

_COMPLEXITY = "complexity { before query after reset_in_x_seconds }"
_CHANGE_STATUS = """mutation ChangeStatus($board: ID!) {
  change_simple_column_value(board_id: $board, item_id: 1, column_id: "status", value: "Done") {
    id
  }
}"""

BOARD_VIEW = _monday(
    """query BoardView($board: ID!) {
      boards(ids: [$board]) {
        name items_page(limit: 200) { items { id name column_values { id type text } } }
      }
    }""",
    board=_BOARD,
)
ITEM_DETAILS = _monday("query ItemDetails { items(ids: [1]) { name updates { id body } } }")
LIST_USERS = _monday("query ListUsers { users(limit: 100) { id name } }")
CHANGE_STATUS = _monday(_CHANGE_STATUS, board=_BOARD)
CHANGE_DELETED_BOARD = _monday(_CHANGE_STATUS, board=MISSING_BOARD)
CREATE_ITEM = _monday(
    'mutation CreateItem($board: ID!) { create_item(board_id: $board, item_name: "Order") { id } }',
    board=_BOARD,
)
CHANGED_ITEMS = _monday(
    f"""query ChangedItems($board: ID!) {{
      {_COMPLEXITY}
      boards(ids: [$board]) {{
        items_page(limit: 100) {{ cursor items {{ id column_values {{ id text }} }} }}
      }}
    }}""",
    board=_BOARD,
)
ALL_ITEMS = _monday(
    f"""query AllItems($board: ID!) {{
      {_COMPLEXITY}
      boards(ids: [$board]) {{
        items_page(limit: 500) {{ cursor items {{ id column_values {{ id type text value }} }} }}
      }}
    }}""",
    board=_BOARD,
)
EVERY_BOARD = _monday(
    """query EveryBoard {
      boards(limit: 50) { items_page(limit: 500) { items { id column_values { id text } } } }
    }"""
)
CHECK_BUDGET = _monday(f"query CheckBudget {{ {_COMPLEXITY} }}")
STAGING_PING = replace(_monday("query Ping { me { id } }"), authorization=MONDAY_STAGING_TOKEN)
