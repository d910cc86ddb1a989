-- More views for SQLite, loaded after the fixture.
CREATE VIEW taxed (id, gross) AS SELECT id, total * 1.2 FROM open_orders;
CREATE VIEW optimizing AS SELECT * FROM pragma_optimize;
