"""A business's database: customers and staff, what they own, what they share, and what only refers to them."""

from support.random_stores.formats import Table, write_sqlite


class Schema:
    """Takes names in snake case and in the singular, and writes them in the database's own style."""

    def __init__(self, case):
        self.case, self.tables, self.new_ids = case, {}, {}
        self.style = case.variant("plural tables with id", "singular tables with table_id", "PascalCase")
        self.keys = case.variant("number", "number", "prefixed", "uuid")
        self.declared = case.trait("declared keys", 0.65)

    def column(self, name):
        return name.title().replace("_", "") if self.style == "PascalCase" else name

    def table(self, noun):
        if self.style.startswith("plural"):
            return noun + {"address": "es", "staff": ""}.get(noun, "s")
        return self.column(noun)

    def key(self, noun):
        return "id" if self.style.startswith("plural") else self.column(f"{noun}_id")

    def reference(self, column, noun, required):
        definition = f"{self.column(column)} {'INTEGER' if self.keys == 'number' else 'TEXT'}"
        if required:
            definition += " NOT NULL"
        if self.declared:
            definition += f' REFERENCES "{self.table(noun)}" ({self.key(noun)})'
            definition += self.case.pick("", "", " ON DELETE CASCADE" if required else " ON DELETE SET NULL")
        return definition

    def create(self, noun, columns, references=(), own_key=True):
        parts = [self.column(each) for each in columns] + [self.reference(*each) for each in references]
        if own_key:
            parts.insert(0, f"{self.key(noun)} {'INTEGER' if self.keys == 'number' else 'TEXT'} PRIMARY KEY")
            self.new_ids[noun] = self.case.ids(self.keys, f"{noun[:3]}_")
        else:
            parts.append(f"PRIMARY KEY ({', '.join(self.column(column) for column, *_ in references)})")
        self.tables[noun] = Table(self.table(noun), ", ".join(parts))

    def add(self, noun, owner, values, may_change=()):
        """Returns the new row's key."""
        key = {self.key(noun): self.new_ids[noun]()} if noun in self.new_ids else {}
        row = key | {self.column(name): value for name, value in values.items()}
        staying = [column for column in row if column not in map(self.column, may_change)]
        self.tables[noun].rows.append((row, [] if owner is self.case.subject else staying))
        return key.get(self.key(noun))


class Business:
    def __init__(self, case):
        self.case, self.schema, self.keys = case, Schema(case), {}
        self.customer = case.pick("customer", "client", "member", "patient", "user", "guest")
        self.worker = case.pick("employee", "staff", "agent", "technician")
        self.name_columns = case.pick(["name"], ["full_name"], ["first_name", "last_name"], ["given_name", "surname"])
        self.staff = [person for person in case.others if person is not case.namesake][:2]
        if case.trait("the subject is staff", 0.3):
            self.staff = case.shuffled([*self.staff, case.subject, *filter(None, [case.namesake])])
        self.customers = [person for person in case.people if person not in self.staff]

    def details(self, person):
        names = [person.name] if len(self.name_columns) == 1 else [person.first, person.last]
        contact = {"email": person.email, "phone": person.phone, "notes": f"Prefers {self.case.token(person)}."}
        return dict(zip(self.name_columns, names, strict=True)) | contact

    def add_referring(self, noun, owner, values, column, person):
        """A row that points to someone who does not own it."""
        may_change = [column] if person is self.case.subject else []
        return self.schema.add(noun, owner, values | {column: self.keys.get(person)}, may_change)

    def add_staff(self):
        boss = self.case.pick("manager_id", "reports_to", "supervisor_id")
        self.schema.create(self.worker, [*self.name_columns, "email", "phone", "notes"], [(boss, self.worker, False)])
        for person in self.staff:
            manager = None if person is self.staff[0] else self.staff[0]
            self.keys[person] = self.add_referring(self.worker, person, self.details(person), boss, manager)
        if self.case.chance(0.6):
            noun, link = self.case.pick("payslip", "leave_request", "timesheet"), f"{self.worker}_id"
            self.schema.create(noun, ["remarks"], [(link, self.worker, True)])
            for person in self.case.shuffled(self.staff * 2):
                self.schema.add(noun, person, {"remarks": self.case.token(person), link: self.keys[person]})

    def address(self, owner):
        return {"street": f"{self.case.rng.randint(1, 90)} {self.case.token(owner)} Road", "city": "Leeds"}

    def homes(self):
        """A relative may live at the subject's address, which then has to stay."""
        case, homes = self.case, {}
        self.schema.create("address", ["street", "city"])
        relative = next(
            (each for each in self.customers if each in case.others and each.last == case.subject.last), None
        )
        shared = relative and case.subject in self.customers and case.trait("a shared address", 0.5)
        for person in case.shuffled(self.customers):
            if not shared or person is not case.subject:
                homes[person] = self.schema.add("address", person, self.address(person))
        return homes | ({case.subject: homes[relative]} if shared else {})

    def add_customers(self):
        case, link = self.case, f"{self.customer}_id"
        addresses = case.variant("no addresses", "rows point to addresses", "addresses point to rows")
        homes = self.homes() if addresses == "rows point to addresses" else {}
        served_by = case.pick(f"{self.worker}_id", "account_manager_id", "support_rep_id")
        references = [
            (served_by, self.worker, False),
            *([("address_id", "address", case.chance(0.5))] if homes else []),
        ]
        self.schema.create(self.customer, [*self.name_columns, "email", "phone", "notes"], references)
        for person in self.customers:
            values = self.details(person) | ({"address_id": homes[person]} if homes else {})
            self.keys[person] = self.add_referring(self.customer, person, values, served_by, case.pick(*self.staff))
        if addresses == "addresses point to rows":
            self.schema.create("address", ["street", "city"], [(link, self.customer, True)])
            for person in case.shuffled(self.customers):
                self.schema.add("address", person, self.address(person) | {link: self.keys[person]})

    def add_orders(self):
        case, schema, link = self.case, self.schema, f"{self.customer}_id"
        order, thing = case.pick("order", "booking", "invoice", "rental"), case.pick("product", "service", "item")
        handler = case.pick(f"{self.worker}_id", f"{self.worker}_id", "handled_by")
        schema.create(thing, ["name", "price"])
        things = [schema.add(thing, None, {"name": case.token(None), "price": n + 0.5}) for n in case.some(3, 8)]
        references = [(link, self.customer, True), (handler, self.worker, case.chance(0.3))]
        schema.create(order, ["placed_at", "comment"], references)
        references = [(f"{order}_id", order, True), (f"{thing}_id", thing, True)]
        schema.create(f"{order}_line", ["quantity", "label"], references, own_key=case.chance(0.6))
        for person in case.shuffled([each for each in self.customers for _ in case.some(1, 3)]):
            values = {
                "placed_at": case.time(),
                "comment": f"Leave at the {case.token(person)}",
                link: self.keys[person],
            }
            key = self.add_referring(order, person, values, handler, case.pick(*self.staff))
            for each in case.rng.sample(things, case.rng.randint(1, 3)):
                line = {"quantity": case.rng.randint(1, 6), "label": case.token(person)}
                schema.add(f"{order}_line", person, line | {f"{order}_id": key, f"{thing}_id": each})

    def add_groups(self):
        case, link = self.case, f"{self.customer}_id"
        group, founder = case.pick("team", "club", "project"), case.pick("created_by", "owner_id", link)
        self.schema.create(group, ["name"], [(founder, self.customer, case.chance(0.3))])
        references = [(f"{group}_id", group, True), (link, self.customer, True)]
        self.schema.create(members := f"{group}_{self.customer}", ["nickname"], references, own_key=case.chance(0.4))
        for _ in case.some(2, 4):
            people = case.rng.sample(self.customers, min(3, len(self.customers)))
            key = self.add_referring(group, None, {"name": f"The {case.token(None)} circle"}, founder, people[0])
            for person in people:
                values = {"nickname": case.token(person), f"{group}_id": key, link: self.keys[person]}
                self.schema.add(members, person, values)

    def add_tickets(self):
        case, subject, link = self.case, self.case.subject, f"{self.customer}_id"
        noun = case.pick("ticket", "review", "support_case")
        self.schema.create(noun, ["body"], [(link, self.customer, True)])
        for person in case.shuffled(self.customers * 2):
            body, tells = case.fact(person, "I"), person not in (subject, case.namesake) and case.chance(0.2)
            if tells:
                names = [f"The person on {subject.phone}", f"The person at {subject.email}"]
                body += " " + case.fact(subject, case.pick(*names, *([] if case.namesake else [subject.name] * 3)))
            self.schema.add(noun, person, {"body": body, link: self.keys[person]}, ["body"] if tells else [])


def fill(case):
    case.keyed = True
    case.add_namesake(0.2)
    business = Business(case)
    business.add_staff()
    business.add_customers()
    business.add_orders()
    if case.trait("shared groups", 0.5):
        business.add_groups()
    if case.trait("tickets", 0.5):
        business.add_tickets()
    by_id = case.namesake or case.trait("asked with an id", 0.5)
    case.ask(business.keys[case.subject] if by_id else None)
    write_sqlite(case, case.pick("shop.db", "crm.sqlite"), case.shuffled(list(business.schema.tables.values())))
