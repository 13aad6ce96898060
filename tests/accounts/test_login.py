from quotas.models import User


def test_login(db, client):
    assert "gpuquota user create" in client.get("/login/").text
    User.objects.create_user("ada", password="a long enough one")
    assert client.post("/login/", {"username": "ADA", "password": "a long enough one"}).status_code == 302
