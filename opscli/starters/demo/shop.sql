CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, country TEXT NOT NULL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers (id),
    status TEXT NOT NULL,
    total NUMERIC NOT NULL,
    placed_on TEXT NOT NULL
);
CREATE INDEX orders_by_customer ON orders (customer_id);

INSERT INTO customers VALUES (1, 'Corner Café', 'FR'), (2, 'Harbour Books', 'IE'), (3, 'Hill Farm', 'NZ');
INSERT INTO orders VALUES
    (1, 1, 'paid', 42.5, '2026-03-02'),
    (2, 2, 'paid', 18.75, '2026-03-02'),
    (3, 1, 'open', 7.2, '2026-03-03'),
    (4, 3, 'stuck', 130.4, '2026-03-04'),
    (5, 2, 'stuck', 64.9, '2026-03-04'),
    (6, 3, 'open', 12.5, '2026-03-05');
