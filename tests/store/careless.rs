//! An S3 server that takes every put, whatever its condition.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::Place;
use crate::harness::Minio;

fn answer(mut socket: &TcpStream, objects: &mut BTreeMap<String, Vec<u8>>) {
    let mut input = BufReader::new(socket);
    let head: Vec<_> =
        input.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
    let len = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; len.map_or(0, |len| len.parse().unwrap())];
    input.read_exact(&mut body).unwrap();
    let [method, path, _] = head[0].split(' ').collect::<Vec<_>>()[..] else { panic!("{head:?}") };
    let body = match (method, path.strip_prefix(&format!("/{}/", Minio::BUCKET))) {
        ("PUT", Some(name)) => objects.insert(name.to_owned(), body).and(None).unwrap_or_default(),
        (_, Some(name)) => objects[name].clone(),
        (_, None) => {
            let facts = "<Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified>";
            let each =
                objects.keys().map(|name| format!("<Contents><Key>{name}</Key>{facts}</Contents>"));
            format!("<ListBucketResult>{}</ListBucketResult>", each.collect::<String>()).into()
        }
    };
    let facts = "ETag: \"0\"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\nConnection: close";
    write!(socket, "HTTP/1.1 200 OK\r\n{facts}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
    socket.write_all(&body).unwrap();
}

#[test]
fn a_store_that_ignores_conditional_puts_is_named_at_the_start() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let place = Place::on_s3(&listener.local_addr().unwrap().to_string(), "prefix");
    std::thread::spawn(move || {
        let mut objects = BTreeMap::new();
        listener.incoming().for_each(|socket| answer(&socket.unwrap(), &mut objects));
    });
    place.refuses(&[], 1, "ignores conditional puts");
}
