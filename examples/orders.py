"""The code behind failing.toml."""


def unit_price(order: dict) -> dict:
    return {"id": order["id"], "unit_price": order["total"] / order["quantity"]}
