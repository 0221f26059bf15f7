"""Markdown tables, a row at a time, since each row takes minutes."""


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def head(*titles: str) -> None:
    print()
    show(*titles)
    show(*["---"] * len(titles))


def time(seconds: float) -> str:
    if seconds < 0.1:
        return f"{seconds * 1000:.1f} ms"
    return f"{seconds:,.{max(0, 3 - len(str(int(seconds))))}f} s"
