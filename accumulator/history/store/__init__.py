"""The database behind a `History`. docs/history-format.md describes what it holds.

tables, rows        what is stored, and in which form
database            connections and transactions; `sqlite` and `postgres` fill in the rest
opening, migration  from a location to a database of today's format
branch              the turns of one conversation, within one transaction
drafts              who is at work on a conversation, and what they have saved so far
listing             what is asked of many conversations at once
copies              whole conversations from an export or an older format
lease, keeper       this process's own work in progress, and the thread that saves it
"""
