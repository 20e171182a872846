"""Chat histories: threads with one user or several, an assistant that repeats what it hears, and talk of others."""

from dataclasses import dataclass

from support.random_stores.formats import Table, write_json, write_json_lines, write_rows, write_sqlite


@dataclass
class Message:
    user: object
    """None for the assistant."""
    text: str
    stays: bool


@dataclass
class Thread:
    owner: object
    """None for a shared one."""
    messages: list


def exchange(case, person, opening=""):
    said = case.fact(person, "I") + case.pick("", " What should I do?", ' Is that "normal", or not?', "\nThanks, bye.")
    reply = case.pick(
        "Noted. I will remember the {} matter.",
        "You could ask about {} next time.",
        f"Thanks, {person.first}. Your {{}} form is ready.",
    )
    stays = person is not case.subject
    return [Message(person, opening + said, stays), Message(None, reply.format(case.token(person)), stays)]


def gossip(case, person, about, called):
    """The teller's own sentence stays, whoever the rest is about."""
    told = [case.fact(about, called), *(case.fact(about, about.pronoun) for _ in case.some(0, 1))]
    own = case.fact(person, "I")
    said = " ".join([own, *told] if case.chance(0.5) else [*told, own])
    reply = case.pick(f"Understood. {case.pick(about.pronoun, called)} should bring the {{}} papers.", "Noted: {}.")
    stays = about is not case.subject
    return [Message(person, said, stays), Message(None, reply.format(case.token(about)), stays)]


def own_thread(case, person, introduced):
    opening = case.pick("My name is {}. ", "Hi, I'm {}. ", "Hello, this is {}. ").format(person.name)
    messages = exchange(case, person, opening if introduced else "")
    return Thread(person, messages + [each for _ in case.some(0, 3) for each in exchange(case, person)])


def shared_thread(case):
    speakers = case.shuffled([case.subject, *case.rng.sample(case.others, 2)] * 2)
    return Thread(None, [Message(each, case.fact(each, "I"), each is not case.subject) for each in speakers])


def all_threads(case, email_known):
    # With no owner keys, only an introduction ties a thread to a person.
    threads = [
        own_thread(case, person, not case.keyed or case.chance(0.4)) for person in case.people for _ in case.some(1, 2)
    ]
    strangers = [person for person in case.others if person is not case.namesake]
    for thread in (each for each in threads if each.owner in strangers and case.chance(0.35)):
        about = case.pick(case.subject, case.pick(*(each for each in strangers if each is not thread.owner)))
        # Beside a namesake, the name alone does not say who is meant.
        names = [] if case.namesake and about is case.subject else [about.name]
        if email_known:
            names.append(f"The customer at {about.email}")
        if names:
            thread.messages += gossip(case, thread.owner, about, case.pick(*names)) + exchange(case, thread.owner)
    return case.shuffled(threads)


def user_rows(case):
    rows = ({"id": person.id, "name": person.name, "email": person.email} for person in case.people)
    return [(row, [] if row["id"] == case.subject.id else list(row)) for row in rows]


class Layout:
    def __init__(self, case):
        self.case = case
        self.noun = case.pick("thread", "session", "conversation", "chat")
        self.link, self.body = f"{self.noun}_id", case.pick("content", "content", "text", "message")
        self.user = case.pick("user_id", "user_id", "userId", "owner_id")
        self.roles = case.pick(("user", "assistant"), ("user", "assistant"), ("human", "ai"))
        self.new_thread = case.ids(case.pick("number", "prefixed", "uuid"), f"{self.noun[0]}-")
        self.new_message = case.ids(case.pick("number", "uuid"))

    def message(self, message):
        return {"role": self.roles[message.user is None], self.body: message.text}

    def header(self, thread):
        owner = {self.user: thread.owner.id} if self.case.keyed else {}
        return {"id": self.new_thread(), **owner, "title": f"About {self.case.token(thread.owner)}"}

    def row(self, message, links):
        row = {"id": self.new_message(), **links, **self.message(message), "created_at": self.case.time()}
        return row, list(row) if message.stays else []

    def flat(self, threads):
        """A reply bears its user's id, or none."""
        replies_owned, queues, rows = self.case.chance(0.5), [], []
        for thread in threads:
            name = self.new_thread()
            queues.append([(name, thread, message) for message in thread.messages])
        at_once = self.case.pick(1, 1, 3)
        while queues := [queue for queue in queues if queue]:
            name, thread, message = self.case.pick(*queues[:at_once]).pop(0)
            person = message.user or (thread.owner if replies_owned else None)
            owner = {self.user: person.id if person else None} if self.case.keyed else {}
            rows.append(self.row(message, {self.link: name, **owner}))
        return self.in_time_order(rows)

    @staticmethod
    def in_time_order(rows):
        for (row, _), time in zip(rows, sorted(row["created_at"] for row, _ in rows), strict=True):
            row["created_at"] = time
        return rows

    def nested(self, threads):
        for thread in threads:
            row = self.header(thread) | {"messages": [self.message(each) for each in thread.messages]}
            staying = [key for key in row if key != "messages" or all(each.stays for each in thread.messages)]
            yield row, [] if thread.owner is self.case.subject else staying

    def tables(self, threads, with_users):
        declared, name = self.case.trait("declared keys", 0.6), f"{self.noun}s"
        to_user = " REFERENCES users (id)" if declared and with_users else ""
        to_thread = f" REFERENCES {name} (id)" if declared else ""
        heads = Table(name, f"id PRIMARY KEY, {self.user}{to_user}, title")
        messages = Table("messages", f"id PRIMARY KEY, {self.link} NOT NULL{to_thread}, role, {self.body}, created_at")
        for thread in threads:
            head = self.header(thread)
            heads.rows.append((head, [] if thread.owner is self.case.subject else list(head)))
            messages.rows += [self.row(each, {self.link: head["id"]}) for each in thread.messages]
        self.in_time_order(messages.rows)
        users = [Table("users", "id PRIMARY KEY, name, email", user_rows(self.case))] if with_users else []
        return [*users, heads, messages]


def fill(case):
    shape = case.variant("flat chat", "flat chat", "nested chat", "chat in tables")
    case.keyed = case.trait("owner keys", 0.85)
    if case.keyed:
        case.add_namesake(0.25)
    with_users = shape == "chat in tables" and case.keyed and case.trait("a users table", 0.6)
    by_id = case.keyed and (not with_users or case.namesake or case.chance(0.6))
    email_given = case.ask(case.subject.id if by_id else None)
    threads, layout = all_threads(case, email_given or with_users), Layout(case)
    if shape == "flat chat":
        if case.keyed and case.trait("a shared thread", 0.25):
            threads.append(shared_thread(case))
        write_rows(case, case.variant("SQLite", "JSON Lines", "JSON", "CSV", "CSV"), "messages", layout.flat(threads))
    elif shape == "chat in tables":
        write_sqlite(case, "chat.db", layout.tables(threads, with_users))
    elif case.variant("JSON", "JSON Lines") == "JSON":
        write_json(case, "conversations.json", list(layout.nested(threads)))
    else:
        write_json_lines(case, "history.jsonl", list(layout.nested(threads)))
